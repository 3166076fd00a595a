class AutoAlign:
    status = ""
    needs_events_from = 2**62

    def __init__(self, supply):
        pass

    def observe(self, keyframes, until):
        pass

# metavision_driver, for a Prophesee sensor beside a frame camera.
/**:
  ros__parameters:
    event_message_time_threshold: 0.004  # Each message costs the node some Python time.
    send_queue_size: 1000
    use_multithreading: true

# libcaer_driver, for a DAVIS. Frames and events share one clock and one pixel grid, so the node needs nothing.
/**:
  ros__parameters:
    device_type: davis
    aps_enabled: true  # The driver's own launch file switches frames off.
    dvs_enabled: true
    aps_frame_interval: 40000  # Microseconds.
    event_message_time_threshold: 0.004  # Each message costs the node some Python time.

"""The ROS 2 nodes. Only this room imports rclpy."""

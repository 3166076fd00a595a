"""A node that prints its name, parameters and image topic as ROS understood them."""

import json

import rclpy

rclpy.init()
node = rclpy.create_node("evfi_node", automatically_declare_parameters_from_overrides=True)
values = {name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}
values.pop("start_type_description_service", None)
print("GOT", json.dumps([node.get_fully_qualified_name(), values | {"images": node.resolve_topic_name("image_raw")}]))

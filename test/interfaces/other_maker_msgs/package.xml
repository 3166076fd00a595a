<?xml version="1.0"?>
<package format="3">
  <name>other_maker_msgs</name>
  <version>0.0.0</version>
  <description>The fields of dvs_msgs, under a name that evfi_ros does not know.</description>
  <maintainer email="maintainers@example.org">The evfi_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>

<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS drops large messages with its default 512 KB of shared memory. evfi_node uses this profile by itself.
     Give it to the cameras' drivers too: set FASTRTPS_DEFAULT_PROFILES_FILE, or from Kilted on FASTDDS_DEFAULT_PROFILES_FILE. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>evfi_shared_memory</transport_id>
      <type>SHM</type>
      <maxMessageSize>8388608</maxMessageSize>
      <segment_size>25165824</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>evfi_udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="evfi" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>evfi_shared_memory</transport_id>
        <transport_id>evfi_udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>

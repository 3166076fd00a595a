"""Messages and bags made by rosbags' serializer, which shares no code with our decoders."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from evfi_ros.events.messages import EVENT_PACKET, PACKET_DEFINITION

DVS_ARRAY = "dvs_msgs/msg/EventArray"
STORES = {False: get_typestore(Stores.ROS2_JAZZY), True: get_typestore(Stores.ROS1_NOETIC)}
for _store in STORES.values():
    _store.register(get_types_from_msg(PACKET_DEFINITION, EVENT_PACKET))
    _store.register(get_types_from_msg("uint16 x\nuint16 y\ntime ts\nbool polarity", "dvs_msgs/msg/Event"))
    _store.register(
        get_types_from_msg("std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events", DVS_ARRAY)
    )


def _time(t, ros1):
    return STORES[ros1].types["builtin_interfaces/msg/Time"](*divmod(int(t), 10**9))


def serialized(kind, t=None, *, ros1=False, frame_id="optical", **fields):
    store = STORES[ros1]
    if t is not None:
        fields["header"] = store.types["std_msgs/msg/Header"](*[0] * ros1, _time(t, ros1), frame_id)
    return bytes((store.serialize_ros1 if ros1 else store.serialize_cdr)(store.types[kind](**fields), kind))


def packet(words, encoding="evt3", *, seq=0, stamp=0, time_base=0, size=(640, 480), big_endian=False, **options):
    payload = np.frombuffer(
        np.asarray(words, np.uint16).tobytes() if isinstance(words, list) else bytes(words), np.uint8
    )
    fields = {"seq": seq, "time_base": time_base, "encoding": encoding, "is_bigendian": big_endian, "events": payload}
    return serialized(EVENT_PACKET, stamp, width=size[0], height=size[1], **fields, **options)


def dvs_array(events, size, *, ros1=False, **options):
    event = STORES[ros1].types["dvs_msgs/msg/Event"]
    rows = [
        event(x, y, _time(t, ros1), bool(p)) for t, x, y, p in zip(*(c.tolist() for c in events.columns), strict=True)
    ]
    return serialized(DVS_ARRAY, 0, width=size[0], height=size[1], events=rows, ros1=ros1, **options)


def image(t, pixels, encoding, *, padding=0, big_endian=False, **options):
    rows = np.ascontiguousarray(pixels.byteswap() if big_endian else pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    fields = {"height": pixels.shape[0], "width": pixels.shape[1], "is_bigendian": big_endian, "step": rows.shape[1]}
    return serialized("sensor_msgs/msg/Image", t, encoding=encoding, data=rows.ravel(), **fields, **options)


def camera_info(t, size, *, ros1=False):
    matrices = {
        "d": np.zeros(5),
        "k": np.array([100.0, 0, 47.5, 0, 100, 31.5, 0, 0, 1]),
        "r": np.eye(3).ravel(),
        "p": np.zeros(12),
    }
    roi = STORES[ros1].types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    fields = {name.upper() if ros1 else name: value for name, value in matrices.items()}
    fields |= {"distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0, "roi": roi}
    return serialized("sensor_msgs/msg/CameraInfo", t, width=size[0], height=size[1], ros1=ros1, **fields)


def evt3_words(events):
    """Return EVT3 with one address pair for each event. Times are cut to microseconds, and wrap."""
    microseconds = events.t // 1000
    columns = [
        0x8000 | microseconds >> 12 & 0xFFF,
        0x6000 | microseconds & 0xFFF,
        events.y,
        0x2000 | events.p.astype(int) << 11 | events.x,
    ]
    return np.stack(columns, axis=1).astype(np.uint16).ravel()


def write_bag(path, messages, *, ros1=False, mcap=False):
    """Write (topic, type, time, bytes) rows."""
    plugin = rosbag2.StoragePlugin.MCAP if mcap else rosbag2.StoragePlugin.SQLITE3
    connections = {}
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=8, storage_plugin=plugin) as writer:
        for topic, kind, t, data in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=STORES[ros1])
            writer.write(connections[topic], t, data)
    return path

"""One rig's calibration, in each program's layout. A camera is (intrinsics, size, pose from the rig's frame)."""

import cv2
import numpy as np


def pose(turn=(0, 0, 0), shift=(0, 0, 0)):
    return np.vstack([np.c_[cv2.Rodrigues(np.array(turn, float))[0], shift], [0, 0, 0, 1]])


def _lens(camera, key="intrinsics"):
    lens = {"camera_model": "pinhole", "distortion_model": "radtan", "distortion_coeffs": [0.0] * 4}
    return lens | {key: list(camera[0]), "resolution": list(camera[1])}


def _step(before, after):
    return (after[2] @ np.linalg.inv(before[2])).tolist()


def camchain(*cameras):
    chain = {f"cam{i}": _lens(camera) | {"rostopic": f"/cam{i}/image_raw"} for i, camera in enumerate(cameras)}
    for i in range(1, len(cameras)):
        chain[f"cam{i}"]["T_cn_cnm1"] = _step(cameras[i - 1], cameras[i])
    return chain


def dsec(events, frames):
    """`frames` is the rectified camera, of a real one that is turned and has another lens."""
    turn = pose((0.02, -0.01, 0.03))
    real = (np.multiply(frames[0], 1.1).tolist(), frames[1], np.linalg.inv(turn) @ frames[2])
    rectified = {key: value for key, value in _lens(frames, "camera_matrix").items() if "distortion" not in key}
    intrinsics = {
        "cam0": _lens(events, "camera_matrix") | {"camera_type": "event", "is_rectified": False},
        "cam1": _lens(real, "camera_matrix") | {"camera_type": "frame", "is_rectified": False},
        "camRect1": rectified | {"camera_type": "frame", "is_rectified": True},
    }
    return {"intrinsics": intrinsics, "extrinsics": {"T_10": _step(events, real), "R_rect1": turn[:3, :3].tolist()}}


def basalt(*cameras):
    places, lenses = [], []
    for intrinsics, _, to_camera in cameras:
        to_rig = np.linalg.inv(to_camera)
        turn = cv2.Rodrigues(to_rig[:3, :3])[0].ravel()
        angle = np.linalg.norm(turn)
        numbers = [*to_rig[:3, 3], *turn * np.sinc(angle / 2 / np.pi) / 2, np.cos(angle / 2)]
        places.append(dict(zip(("px", "py", "pz", "qx", "qy", "qz", "qw"), map(float, numbers), strict=True)))
        lenses.append(
            {"camera_type": "pinhole", "intrinsics": dict(zip(("fx", "fy", "cx", "cy"), intrinsics, strict=True))}
        )
    return {"value0": {"T_imu_cam": places, "intrinsics": lenses, "resolution": [list(c[1]) for c in cameras]}}


def camera_info(store, size, matrix, coefficients):
    """Return the message, in the types of a rosbags `store`."""
    types = store.types
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](0, 0), "")
    lens = (
        "plumb_bob",
        np.array(coefficients, float),
        matrix.ravel(),
        np.eye(3).ravel(),
        (matrix @ np.eye(3, 4)).ravel(),
    )
    whole = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    return types["sensor_msgs/msg/CameraInfo"](header, *size[::-1], *lens, 0, 0, whole)


def m3ed(file, events, frames):
    for name, camera in (("prophesee/left", events), ("ovc/left", frames)):
        for key, value in (_lens(camera) | {"T_to_prophesee_left": _step(camera, events)}).items():
            file[f"{name}/calib/{key}"] = value

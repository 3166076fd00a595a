"""One description of the package, for pip and for colcon."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "evfi_ros"
TORCH = ["torch>=2.6", "onnxscript>=0.3"]
TRAIN = [*TORCH, "tensorboard", "scikit-image"]


def files(pattern: str) -> list[str]:
    return sorted(map(str, Path().glob(pattern)))


setup(
    name=NAME,
    version="0.1.0",
    description="Turns a slow frame camera and an event camera into a fast frame camera, in ROS 2 or offline.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*", "evfi_launch"]),
    package_data={
        NAME: ["py.typed", "simulation/photographs/*"],
        f"{NAME}.shipped": ["models/*", "config/*.*", "config/*/*"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", files("launch/*.launch.*")),
        (f"share/{NAME}/config", files("config/*.*")),
        # ros2 run and ros2 launch look here, and pip's entry points go to bin.
        (f"lib/{NAME}", files("resource/programs/*")),
    ],
    entry_points={
        "console_scripts": [
            f"evfi = {NAME}.cli.main:main",
            f"evfi_node = {NAME}.ros.main:node",
            f"evfi_player = {NAME}.ros.main:player",
        ]
    },
    install_requires=[
        "aedat>=2.0.2",
        "av>=12",
        "coverage>=7.6.1",  # Numba fails to import beside the older one that colcon brings from apt.
        "cyclopts>=4.5",
        "h5py>=3.6",
        "hdf5plugin>=4",
        "lz4",
        "mcap>=1.1",
        "numba>=0.57,!=0.58.0",  # That one installs beside NumPy 1.21, and then refuses it.
        "numba>=0.59; platform_machine == 'aarch64'",  # Older ones can abort there: numba/numba#9001.
        "numpy>=1.21",
        "onnx>=1.15",
        "onnxruntime>=1.17",
        "opencv-python-headless>=4.7",  # For AprilTags.
        "pillow>=9",
        "pydantic>=2.5",
        "pyyaml>=5.4",
        "rich>=13.6",
        "rosbags>=0.11.2",
        "safetensors>=0.4",
        "zstandard",
    ],
    extras_require={
        "torch": TORCH,
        "train": TRAIN,
        # CUDA 12 runs on drivers from 535, and CUDA 13 needs 580. JetPack brings its own TensorRT.
        # Before 12.9.1, cuda-python stops every other thread while it waits for the GPU.
        "tensorrt": ["cuda-python>=12.9.1,<13", "tensorrt-cu12>=10.3,<12; platform_machine == 'x86_64'"],
        "test": [*TRAIN, "hypothesis", "mypy", "psutil", "pytest", "ruff", "setuptools>=70.1", "types-PyYAML"],
    },
)

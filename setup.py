import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="tfrl",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "tfrl/version.py").read_text("utf-8"))[0],
    description="Reinforcement learning for TensorFlow and Keras 3",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11,<3.14",
    # `binaries` has no __init__.py, so that it merges with a user's folder of that name. The
    # presets go inside tfrl, where they cannot hide a user's `configs`.
    packages=[*find_packages(include=["tfrl", "tfrl.*"]), "tfrl.configs", "binaries"],
    package_dir={"tfrl.configs": "configs"},
    package_data={
        "tfrl": ["py.typed", "datasets/readers/*.txt"],
        "tfrl.configs": ["*.toml"],
        "tfrl.studies": ["templates/*.html"],
    },
    entry_points={"console_scripts": ["tfrl = tfrl.__main__:main"]},
    install_requires=[
        "absl-py>=2.1",
        "charset-normalizer>=3.3",
        "filelock>=3.15",
        "gymnasium[mujoco]>=1.2,<2",
        "h5py>=3.11",
        "keras>=3.10,<4",
        # MuJoCo has announced the removal of `settotalmass`, which HalfCheetah's model uses.
        "mujoco<4.3",
        "numpy>=2,<2.6",  # TensorFlow 2.22 fails to import beside NumPy 2.6
        "pettingzoo>=1.25",
        "pooch>=1.8",
        "psutil",
        "python-dateutil",
        "scipy",
        "tensorboard",
        "tensorflow>=2.20,<3",
        "tomli-w",
        "tqdm",
    ],
    extras_require={
        "atari": ["ale-py>=0.11", "opencv-python-headless"],
        "box2d": ["gymnasium[box2d]"],
        "cuda": ["tensorflow[and-cuda]"],
        "litert": ["ai-edge-litert"],
        "minari": ["minari[hdf5,arrow,hf]>=0.5.3,<0.6"],
        "mlflow": ["mlflow>=3"],
        "onnx": ["onnxruntime", "tf2onnx>=1.17"],
        "ray": ["ray>=2.52"],
        "report": ["jinja2>=3.1", "matplotlib>=3.8"],
        "robotics": ["gymnasium-robotics>=1.4"],
        "tables": ["pyarrow>=16", "python-calamine>=0.3"],
        "tune": ["optuna>=4", "ray>=2.52"],
        "video": ["gymnasium[classic-control]", "imageio[ffmpeg]"],
        "wandb": ["wandb>=0.20"],
        # TF-Agents needs a pygame with no wheel past Python 3.11, and its 0.19 pins a
        # typing-extensions too old for Gymnasium.
        "tf-agents": [
            "tf-agents==0.18.0; python_version < '3.12'",
            "tf-keras; python_version < '3.12'",
        ],
        "dev": [
            *["duckdb", "openpyxl", "pandas", "polars"],
            *["mkdocs<2", "mkdocs-material", "mkdocstrings[python]"],
            *["hypothesis", "import-linter", "mypy", "pytest", "pytest-xdist", "ruff"],
        ],
    },
)

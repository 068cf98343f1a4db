"""Where things are on an A4 High cluster. Its four mounts show one bucket, each tuned for one use.

The login node has only the first of them.
"""

SHARED, CHECKPOINTS, TRAINING_DATA, SERVING = MOUNTS = (
    "/gcs",
    "/gcs-checkpoints",
    "/gcs-training-data",
    "/gcs-model-serving",
)
LOCAL_SSD = "/mnt/localssd"
PARTITION = "a4high"
MACHINE, CONTROLLER, LOGIN_NODE = "a4-highgpu-8g", "n2-standard-80", "n2-standard-8"
GPUS_IN_A_MACHINE = 8
FILESTORE_GIB = 10_240

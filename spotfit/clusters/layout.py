"""Where things are on an A4 High cluster. Its four mounts show one bucket, each tuned for one use."""

SHARED, CHECKPOINTS, TRAINING_DATA, SERVING = MOUNTS = (
    "/gcs",
    "/gcs-checkpoints",
    "/gcs-training-data",
    "/gcs-model-serving",
)
LOCAL_SSD = "/mnt/localssd"
PARTITION = "a4high"
GPUS_IN_A_MACHINE = 8

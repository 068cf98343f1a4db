"""moto for the APIs, which the real OpenTofu talks to as well, and MinIO for the buckets."""

from functools import cache

import fsspec.config
import requests

from spotfit.backends.aws.aws_provider import Aws
from spotfit.storage.file_systems import object_store

# Like the real one, it has the price of the cheapest zone.
CATALOGUE = ["g4dn.xlarge,us-east-1,1.2,4,16,1,T4,16,True"]


def log_in(account):
    import botocore.session

    account.request.getfixturevalue("real_tofu")
    minio, url = account.request.getfixturevalue("minio"), account.request.getfixturevalue("moto")
    requests.post(f"{url}/moto-api/reset").raise_for_status()
    store, gateway = minio.client_settings["AWS_ENDPOINT_URL"], account.gateway
    settings = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ENDPOINT_URL_SERVICE_QUOTAS": f"{gateway.url}/service-quotas",
        "AWS_ENDPOINT_URL_AUTO_SCALING": f"{gateway.url}/autoscaling",
        "AWS_ENDPOINT_URL_EC2": f"{gateway.url}/ec2",
        "AWS_ENDPOINT_URL_IAM": f"{gateway.url}/iam",
        # S3 Control puts the account before the host's name, which then resolves nowhere.
        **dict.fromkeys(("HTTP_PROXY", "http_proxy"), url),
        "FSSPEC_S3_ENDPOINT_URL": store,
    }
    for name, value in (minio.client_settings | settings).items():
        account.setenv(name, value)
    fsspec.config.conf["s3"] = {"endpoint_url": store}  # this process has read its settings already
    account.request.addfinalizer(lambda: fsspec.config.conf.pop("s3"))
    gateway.forward[r"s3\..*"] = (store,)
    provider, files = Aws("123456789012"), object_store("s3://any")[0]
    for bucket in (provider.bucket, provider.state_bucket):
        if files.exists(bucket):
            files.rm(bucket, recursive=True)
        files.makedirs(bucket, exist_ok=True)
    account.client = cache(
        lambda service: botocore.session.get_session().create_client(service, "us-east-1", endpoint_url=url)
    )
    gateway.aws.moto, gateway.aws.client = url, account.client
    image = account.client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    account.sets += ["compute.instance=g4dn.xlarge", "compute.region=us-east-1", f"compute.vm_image={image}"]

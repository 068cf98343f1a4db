import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotfit.console import MaskedChunks
from spotfit.masking import masked, masked_arguments, remember, secrets_in, without_secrets

SAS = "sv=2024-11-04&se=2027-01-01T00%3A00Z&sp=r&sig=Zq9%2BSecret%3D"
SECRETS = {
    "s3://KEY:Zq9/a+b=@c/d@bucket/a.tar": "s3://[hidden]@bucket/a.tar",
    "S3://KEY:123/Zq9@bucket: access is refused.": "S3://[hidden]@bucket: access is refused.",
    "postgres://me:Zq9@host:5432/db": "postgres://[hidden]@host:5432/db",
    "s3:/KEY:Zq9/cut is no key": "s3:/[hidden] is no key",
    "redis://:Zq9@host": "redis://[hidden]@host",
    "ssh://me:Zq9@one,ssh://me@two": "ssh://[hidden]@one,ssh://me@two",
    "HTTPS://me@mail.org:Zq9@host/a@2x.png": "HTTPS://[hidden]@host/a@2x.png",
    "https://me:a/Zq9@host/a": "https://[hidden]@host/a",
    "git+https://Zq9@github.com/a/b@main": "git+https://[hidden]@github.com/a/b@main",
    f"az://box@account/a?{SAS}: it is gone.": "az://box@account/a?[hidden]: it is gone.",
    "(url: /a.tar?X-Amz-Credential=Zq9&X-Amz-Signature=1)": "(url: /a.tar?[hidden])",
    '{"a": "https:\\/\\/host\\/a?v=1\\u0026token=Zq9", "b": 1}': '{"a": "https:\\/\\/host\\/a?[hidden]", "b": 1}',
    "https://host/a?sig=1,https://host/b?sig=2": "https://host/a?[hidden],https://host/b?[hidden]",
    "https://hooks.slack.com/services/T0/B0/Zq9": "https://hooks.slack.com/[hidden]",
    "--set compute.webhook:https://host/Zq9": "--set compute.webhook:https://host/[hidden]",
    "--token Zq9Secret --api-key='Zq9 Secret' -v": "--token [hidden] --api-key='[hidden]' -v",
    "['--hub_token', 'Zq9Secret']": "['--hub_token', '[hidden]']",
    "--export=ALL,HF_TOKEN=Zq9Secret": "--export=ALL,HF_TOKEN=[hidden]",
    "Authorization: Bearer Zq9": "Authorization: Bearer [hidden]",
    "AccountName=a;AccountKey=Zq9+/==;X=1": "AccountName=a;AccountKey=[hidden];X=1",
    f"the hf_{'Zq9' * 11}.": "the [hidden].",
}
PLAIN = [
    "az://container@account/path",
    "abfss://box@account.dfs.core.windows.net/a",
    "ssh://user@host:22/a@b,ssh://user@other:2222",
    "git+ssh://git@github.com/a/b.git@v1",
    "hf://datasets/a/b@refs%2Fconvert/c",
    "s3://bucket/part-??.tar",
    "s3://arn:aws:s3:us-east-1:123:accesspoint/a/b@c",
    "s3://bucket/12:30/a@2x.png",
    "s3://bucket/year=202?/key=a/*.parquet",
    "http://host:8080/a@b",
    "https://host/a.csv?download=true&v=2",
    "/data/what?/me@home/a.tar",
    "Who is me@mail.org? Is a=b? See https://example.com/search?q=cats.",
    "token == 'Winter2024' and key='img_0001'",
    "{{ bos_token }}{% set eos_token='<|end|>' %}",
    "--tokenizer Qwen/Qwen3-8B --max-tokens 4096 --token-file /run/Token1 --key image_id --sort-key Created2",
    "--eos_token <|im_end|> --placeholder_token Cat-Toy1 --use_auth_token --steps 3 --sig 0.1 --pass 2",
    "ghcr.io/you/spotfit:main@sha256:0123",
]


@pytest.mark.parametrize("text", SECRETS)
def test_a_secret_is_hidden_and_the_rest_stays(text):
    assert masked(text) == masked(masked(text)) == SECRETS[text]


@pytest.mark.parametrize("text", PLAIN)
def test_what_is_no_secret_stays(text):
    assert masked(text) == text
    if "==" not in text:
        assert masked_arguments(text.split()) == text.split()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--password", "zq"],
        ["-token", "-zq"],
        ["--db.password=a zq"],
        ["--wandb-api-key", "zq"],
        ["+hub.hf_token=zq"],
        ["--config", json.dumps({"apiKey": "zq", "rows": 3})],
        ["--config", json.dumps({"data": [f"https://host/a?{SAS}"]})],
        ["--header", "X-Api-Key: zq"],
        ["--data=https://host/a?k=Zq9Secret"],
        ["--notify-webhook", "https://host/zq"],
    ],
)
def test_a_programs_arguments_lose_even_a_short_secret(arguments):
    public = masked_arguments(arguments)
    assert "zq" not in str(public).lower()
    assert masked_arguments(public) == public


def test_masked_arguments_change_with_the_file_but_not_with_its_signature():
    first, renewed, other = (
        masked_arguments([f"https://host/get?{query}"])
        for query in (f"file=a&{SAS}", "file=a&st=1&se=2&sig=3", f"file=b&{SAS}")
    )
    assert first == renewed != other


def test_a_known_value_is_hidden_in_any_company_but_a_short_word_is_not(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING_OTHER", "AccountName=mine;AccountKey=Ab+cd/Ef12==")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", __file__)
    remember(secrets_in(["--password", "hunter2", "s3://KEY:SECRET@bucket", f"https://host/a?{SAS}"]))
    assert masked("0123456789abcdef Ab+cd/Ef12== Ab%2Bcd%2FEf12%3D%3D hunter2 Zq9+Secret=") == " ".join(
        ["[hidden]"] * 5
    )
    remember(secrets_in(["--token", "opensesame"]))
    assert masked("It is opensesame.") == "It is [hidden]."
    plain = f"testing mine in {__file__}, AWS_SECRET_ACCESS_KEY, 2024-11-04"
    assert masked(plain) == plain


def test_a_files_name_has_no_part_of_its_login_or_query():
    assert without_secrets("HTTPS://me:a@b@host/a@b.tar?name=a(1).tar&sig=Zq9") == "HTTPS://host/a@b.tar"


@given(st.lists(st.integers(0, 120)))
def test_output_is_masked_wherever_its_chunks_end(cuts):
    output, chunks = (
        f"é \udcff s3://KEY:Zq9@bucket\nhttps://host/a?{SAS}".encode(errors="surrogateescape"),
        MaskedChunks(),
    )
    cuts = [0, *sorted(cuts), None]
    shown = b"".join(chunks.take(output[start:end]) for start, end in pairwise(cuts)) + chunks.rest()
    assert shown == b"\xc3\xa9 \xff s3://[hidden]@bucket\nhttps://host/a?[hidden]"


def test_a_progress_bar_is_not_held_back():
    assert MaskedChunks().take(b"\r50%|##| 3.1it/s]") == b"\r50%|##| 3.1it/s]"

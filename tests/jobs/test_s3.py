import os

import pytest

import prpd_batch


@pytest.fixture
def bucket(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED", raising=False)
    files = s3fs.S3FileSystem(skip_instance_cache=True)
    files.mkdir("site")
    yield files
    server.stop()


def test_the_whole_chain_with_archive_and_store_on_s3(bucket, tmp_path):
    written = prpd_batch.simulate("archive", size=0.1).recordings
    bucket.put("archive", "site/archive", recursive=True)
    store = "s3://site/store"
    assert prpd_batch.ingest("s3://site/archive", store=store).added == written
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    assert prpd_batch.ingest("s3://site/archive", store=store).unchanged == written
    prpd_batch.train("superposed", effort=0.002, store=store)
    prpd_batch.score(store=store)
    prpd_batch.report("report", store=store)
    assert prpd_batch.prune(store=store).expired_commits
    verified = prpd_batch.verify(sample=3, store=store)
    assert (verified.compared, verified.problems) == (3, [])
    assert prpd_batch.export("diagnoses", "out.csv", store=store).rows == written
    with pytest.raises(prpd_batch.PrpdError, match="mounted"):
        prpd_batch.ingest("s3://site/elsewhere", store=store)

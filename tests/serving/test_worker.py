from motes.inference.config import PredictConfig
from motes.serving.worker import Worker
from tests.serving.made import encoded, held


def test_waiting_files_of_the_same_settings_go_through_as_one_stream(tmp_path, monkeypatch):
    (file := tmp_path / "upload").write_bytes(encoded())
    worker, streams = Worker(detector := held(), PredictConfig()), []
    stream = detector.stream
    monkeypatch.setattr(detector, "stream", lambda files, **rest: streams.append(len(files)) or stream(files, **rest))
    detector.backend.hold()
    jobs = [worker.submit(file, PredictConfig())]
    detector.backend.busy.wait(30)
    jobs += [worker.submit(file, PredictConfig(threshold=threshold)) for threshold in (0.95, 0.1, 0.95, 0.1, 0.95, 0.1)]
    assert jobs.pop().cancel()
    detector.backend.free.set()
    assert [len(job.result(30).detections) for job in jobs] == [2, 0, 2, 0, 2, 0]
    assert streams == [1, 3, 2]

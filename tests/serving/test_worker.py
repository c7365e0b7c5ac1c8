from motes.serving.settings import Settings
from motes.serving.worker import Worker
from tests.serving.made import encoded, held


def test_waiting_files_of_the_same_settings_go_through_as_one_stream(tmp_path, monkeypatch):
    (file := tmp_path / "upload").write_bytes(encoded())
    worker, streams = Worker(detector := held(), Settings()), []
    monkeypatch.setattr(detector.runner, "expect", streams.append)
    detector.runner.hold()
    jobs = [worker.submit(file, Settings())]
    detector.runner.busy.wait(30)
    jobs += [worker.submit(file, Settings(threshold)) for threshold in (0.95, 0.1, 0.95, 0.1, 0.95, 0.1)]
    assert jobs.pop().cancel()
    detector.runner.free.set()
    assert [len(job.result(30).detections) for job in jobs] == [2, 0, 2, 0, 2, 0]
    assert streams == [1, 3, 2]

import socket

import numpy as np


def test_one_device_four_devices_and_two_processes_agree(python, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = ("-m", "spread_job")
    for processes in (
        lambda: [python(*job, "one"), python(*job, "four", JAX_NUM_CPU_DEVICES="4")],
        lambda: [python(*job, f"host{index}", port, index) for index in range(2)],
    ):
        assert [process.wait(400) for process in processes()] == [0, 0]

    one, four, *hosts = (np.load(tmp_path / f"{name}.npz") for name in ("one", "four", "host0", "host1"))
    assert one["selected"].tolist() == [3, 23_995]
    for other in (four, *hosts):
        np.testing.assert_allclose(other["statistic"], one["statistic"], rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(other["selected"], one["selected"])
        np.testing.assert_array_equal(other["picks"], one["picks"])
        np.testing.assert_allclose(other["mse"], one["mse"], rtol=1e-3)
        assert (abs(other["effects"] - one["effects"]).max(axis=1) < 1e-3 * one["effects"].std(axis=1)).all()
    assert [host["touched"][[0, -1]].tolist() for host in hosts] == [[0, 11_999], [12_000, 23_999]]

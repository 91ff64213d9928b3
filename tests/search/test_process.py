import numpy as np

from tunesmith.search.process import Process


def predictions(features, known, batches, values, pending):
    process = Process(features[:, :known])
    for batch in batches:
        for point in batch:
            process.take(point)
        process.deviation()
    process.extend(features[:, known:])
    white = process.whitened(values, np.array(pending, np.intp))
    return process.mean(white), process.deviation()


def test_the_way_in_which_points_arrive_makes_no_difference():
    luck = np.random.default_rng(0)
    features = luck.normal(size=(4, 300)).astype(np.float32)
    points, values = list(range(150)), np.sin(features[0, :150])
    at_once = predictions(features, 300, [points], values, [])
    singly = predictions(features, 200, [[point] for point in points], values, [])
    np.testing.assert_allclose(singly, at_once, atol=2e-3)
    np.testing.assert_allclose(at_once[0][:150], values, atol=0.05)


def test_a_pending_point_narrows_the_doubt_around_it_and_moves_no_mean():
    features = np.linspace(0, 5, 20, dtype=np.float32)[None]
    values = np.array([1, -1, 99], np.float32)
    mean, deviation = predictions(features, 20, [[0, 19, 10]], values, [2])
    mean_without, deviation_without = predictions(features, 20, [[0, 19]], values[:2], [])
    np.testing.assert_allclose(mean, mean_without, atol=1e-3)
    assert deviation[10] < 0.1 * deviation_without[10]

from functools import partial

import numpy as np
import pytest

from probelink.hil.render.approach import APPROACH_GEOMETRIES, DROGUE_DIAMETER_M, LENS
from probelink.hil.render.basket import build_basket
from probelink.hil.render.mesh import compute_axis_rotation, convert_cylindrical, divide_circle, revolve_profile
from probelink.hil.render.raster import Light, Projection, Rasteriser
from probelink.onboard.common.errors import InputError
from probelink.onboard.vision.detector import Detection, load_detector
from probelink.onboard.vision.finder import DrogueFinder
from probelink.onboard.vision.lens import Lens
from probelink.onboard.vision.pose.rim import RimFitter

RADIUS_M = DROGUE_DIAMETER_M / 2
TIP_M = APPROACH_GEOMETRIES["uav"].probe_tip_camera_m
FISHEYE = Lens("fisheye", 1280, 720, 620.0, 625.0, 630.0, 370.0, (0.02, -0.01, 0.0, 0.0))
LIGHT = Light(np.array([0.0, -0.6, -0.8]), np.array([0.0, -1.0, 0.0]), 0.8, 0.3, 0.0)


@pytest.fixture(scope="module")
def detector():
    return load_detector()


def render_meshes(*meshes, lens=LENS):
    frame = np.full((720, 1280, 3), (230, 180, 140), np.uint8)
    for mesh in meshes:
        Rasteriser().draw_mesh(frame, mesh, Projection.from_lens(lens), LIGHT, 3)
    return frame


def create_basket(position_m):
    return build_basket(np.random.default_rng(3), "puffy").mesh.transform(RADIUS_M, position_m)


def render_ring(lens, centre_m, tilt):
    """A frame with a plain tilted ring, and its exact detection."""
    axis = compute_axis_rotation(centre_m / np.linalg.norm(centre_m)) @ np.append(tilt, np.sqrt(1 - np.dot(tilt, tilt)))
    ring = revolve_profile([0.0, 0.0], [0.75 * RADIUS_M, RADIUS_M], (40, 40, 40), 128).transform(
        compute_axis_rotation(axis), centre_m
    )
    contour = (
        lens.project_points(
            convert_cylindrical(RADIUS_M, divide_circle(128), 0.0) @ compute_axis_rotation(axis).T + centre_m
        )
        + 0.5
    )
    apparent_tilt = tuple(tilt / (0.85 + RADIUS_M / np.linalg.norm(centre_m)))  # perspective, as the network sees it
    return render_meshes(ring, lens=lens), Detection((*contour.min(axis=0), *contour.max(axis=0)), 0.9, apparent_tilt)


@pytest.mark.parametrize("lens", [LENS, FISHEYE])
@pytest.mark.parametrize("depth_m", [0.75, 1.5, 4.0])
def test_rim_fit_recovers_tilted_ring_from_perturbed_box(lens, depth_m):
    rng = np.random.default_rng(1)
    for _ in range(4):
        centre_m = np.array([rng.uniform(-0.35, 0.35), rng.uniform(-0.2, 0.2), 1.0]) * depth_m
        frame, exact = render_ring(lens, centre_m, rng.uniform(-0.25, 0.25, 2))
        perturbed = exact._replace(box=tuple(exact.box + 0.012 * exact.size_px * np.array([-0.3, -1.0, 1.3, 0.4])))
        pose = RimFitter(lens, DROGUE_DIAMETER_M, TIP_M).locate(frame, perturbed)
        error_m = pose.position_camera_m - centre_m
        assert pose.fitted
        assert abs(error_m[2]) < 0.01 * depth_m
        assert np.linalg.norm(np.cross(error_m, centre_m / np.linalg.norm(centre_m))) < 0.006


def test_missing_edge_falls_back_to_box_with_larger_covariance():
    centre_m, fitter = np.array([0.2, 0.1, 3.0]), RimFitter(LENS, DROGUE_DIAMETER_M, TIP_M)
    frame, exact = render_ring(LENS, centre_m, np.array([0.0, -0.2]))
    fitted, box_only = fitter.locate(frame, exact), fitter.locate(render_meshes(), exact)
    assert not box_only.fitted
    assert box_only.position_camera_m == pytest.approx(centre_m, abs=0.02)
    assert np.all(np.linalg.eigvalsh(box_only.covariance_m2 - 1.5 * fitted.covariance_m2) > 0)


def test_inner_stripe_is_not_fitted_as_rim():
    centre_m = np.array([0.0, -1.0, 14.0])
    exact = render_ring(LENS, centre_m, np.zeros(2))[1]
    stripe = revolve_profile([0.0, 0.0], [0.0, 0.84 * RADIUS_M], (40, 40, 40), 128).transform(1.0, centre_m)
    pose = RimFitter(LENS, DROGUE_DIAMETER_M, TIP_M).locate(render_meshes(stripe), exact)
    assert pose.position_camera_m[2] == pytest.approx(14.0, rel=0.02)
    assert pose.covariance_m2[2, 2] > (0.06 * 14.0) ** 2


def test_weak_false_target_does_not_replace_low_score_track(detector, monkeypatch):
    finder, hint_m = DrogueFinder(detector, LENS, DROGUE_DIAMETER_M, TIP_M), np.array([0.0, 0.0, 14.0])
    weak = 0.8 * detector.threshold
    drogue, other = (render_ring(LENS, hint_m + np.array([0.0, y_m, 0.0]), np.zeros(2))[1] for y_m in (0.0, -2.0))
    searched, tracked_detections = [drogue], [drogue._replace(score=0.9 * weak)]
    monkeypatch.setattr(detector, "search", lambda frame, _: searched if len(frame) == LENS.height_px else [])
    monkeypatch.setattr(detector, "detect_near", lambda *_: tracked_detections)
    frame = render_meshes()
    finder.locate(frame, hint_m)
    searched[:] = [other._replace(score=weak)]
    assert all(abs(finder.locate(frame, hint_m).position_camera_m[1]) < 0.1 for _ in range(40))
    tracked_detections.clear()
    assert finder.locate(frame, hint_m) is None


@pytest.mark.parametrize("name", APPROACH_GEOMETRIES)
def test_drogue_is_tracked_from_30_m_to_latch(detector, name):
    geometry, rng = APPROACH_GEOMETRIES[name], np.random.default_rng(7)
    tip_m, camera = geometry.probe_tip_camera_m, geometry.create_camera(rng)
    finder = DrogueFinder(detector, LENS, geometry.drogue_diameter_m, tip_m)
    finder.warm_up()
    tracked = []
    for depth_m in np.geomspace(30.0, tip_m[2] - 0.25, 50):
        rim_m = np.append(tip_m[:2] + np.array([0.05, -0.04]) * (depth_m - tip_m[2]), depth_m)
        observation = finder.locate(camera.render(geometry.sample_view(np.random.default_rng(0), rim_m)), rim_m + 1.0)
        error_m = observation.position_camera_m - rim_m
        assert error_m @ np.linalg.solve(observation.covariance_m2, error_m) < 25
        assert abs(error_m[2]) < (0.02 if depth_m < 4 else 0.1) * depth_m
        tracked.append(observation.tracked)
    assert tracked == [False] + [True] * 49


def test_lost_drogue_is_reacquired_in_one_frame(detector):
    finder = DrogueFinder(detector, LENS, DROGUE_DIAMETER_M, TIP_M)
    assert finder.locate(render_meshes(create_basket((-2.0, 0.0, 6.0)))).position_camera_m[0] == pytest.approx(
        -2.0, abs=0.1
    )
    assert finder.locate(render_meshes(create_basket((2.0, 1.0, 6.0)))).position_camera_m[0] == pytest.approx(
        2.0, abs=0.1
    )
    assert finder.locate(render_meshes()) is None
    assert not finder.locate(render_meshes(create_basket((2.0, 1.0, 6.0)))).tracked


def test_prior_selects_between_two_drogues(detector):
    finder = DrogueFinder(detector, LENS, DROGUE_DIAMETER_M, TIP_M)
    frame = render_meshes(create_basket((-4.0, 0.0, 12.0)), create_basket((4.0, 0.0, 12.0)))
    for x_m in (-4.0, 4.0, -4.0):
        assert finder.locate(frame, np.array([x_m + 1, 1.0, 13.0])).position_camera_m[0] == pytest.approx(x_m, abs=0.3)
    assert finder.locate(frame, np.full(3, np.nan)).tracked


def test_wrong_frame_size_is_rejected(detector):
    with pytest.raises(InputError, match=r"640x480.*1280x720"):
        DrogueFinder(detector, LENS, DROGUE_DIAMETER_M, TIP_M).locate(np.zeros((480, 640, 3), np.uint8))


def detect_dark_square(frame, threshold, score):
    """A search that finds a small dark square only at full resolution."""
    rows, columns = np.nonzero(frame[..., 0] == 0)
    if len(frame) == LENS.height_px or len(rows) < 100 or score < threshold:
        return []
    return [Detection((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), score)]


@pytest.mark.parametrize("corner_px", [(0, 0), (1270, 710), (635, 380), (20, 700), (1100, 5)])
def test_full_resolution_search_covers_frame_under_wrong_prior(detector, monkeypatch, corner_px):
    monkeypatch.setattr(detector, "search", partial(detect_dark_square, score=0.99))
    finder, frame = DrogueFinder(detector, LENS, 0.4, TIP_M), render_meshes()
    frame[corner_px[1] : corner_px[1] + 10, corner_px[0] : corner_px[0] + 10] = 0
    observation = next(filter(None, (finder.locate(frame, np.array([0.0, -10.0, 30.0])) for _ in range(12))))
    assert observation.box[:2] == corner_px


@pytest.mark.parametrize(("prior_m", "is_accepted"), [((0, -10, 30), True), ((0, 10, 30), True), ((0, 0, 15), False)])
def test_weak_detection_needs_matching_range_but_not_height(detector, monkeypatch, prior_m, is_accepted):
    weak = Detection((635, 355, 645, 365), 0.8 * detector.threshold)
    monkeypatch.setattr(detector, "search", lambda frame, _: [weak] if len(frame) == LENS.height_px else [])
    observation = DrogueFinder(detector, LENS, 0.4, TIP_M).locate(render_meshes(), np.array(prior_m, float))
    assert (observation is not None) == is_accepted


def test_confident_drogue_replaces_weak_false_target_at_wrong_prior(detector, monkeypatch):
    false_target, drogue = (
        Detection((635, 100, 645, 110), 0.8 * detector.threshold),
        Detection((635, 355, 645, 365), 0.9),
    )
    searched = [false_target]
    monkeypatch.setattr(detector, "search", lambda frame, _: searched if len(frame) == LENS.height_px else [])
    monkeypatch.setattr(detector, "detect_near", lambda _, centre_px, *__: [searched[int(centre_px[1] > 200)]])
    finder, frame, prior_m = DrogueFinder(detector, LENS, 0.4, TIP_M), render_meshes(), np.array([0.0, -10.0, 30.0])
    assert finder.locate(frame, prior_m).box == false_target.box
    searched.append(drogue)
    assert [finder.locate(frame, prior_m).box for _ in range(8)][2:] == [drogue.box] * 6


def test_cone_position_is_within_covariance():
    geometry, fitter = APPROACH_GEOMETRIES["uav"], RimFitter(LENS, DROGUE_DIAMETER_M, TIP_M)
    rng = np.random.default_rng(5)
    camera = geometry.create_camera(rng, "cone")
    for depth_m in (1.5, 3.0, 8.0):
        rim_m = geometry.sample_rim_position(rng, depth_m)
        view = geometry.sample_view(rng, rim_m)
        box = np.array(camera.compute_drogue_box(view))
        pose = fitter.locate(camera.render(view), Detection(tuple(box + 0.015 * np.ptp(box[::2])), 0.9))
        error_m = pose.position_camera_m - rim_m
        assert pose.fitted and abs(error_m[2]) < 0.015 * depth_m
        assert error_m @ np.linalg.solve(pose.covariance_m2, error_m) < 7.81


def test_range_of_barely_resolved_drogue_is_unbiased(detector):
    geometry, range_errors = APPROACH_GEOMETRIES["field"], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rim_m = geometry.sample_rim_position(rng, LENS.fx_px * geometry.drogue_diameter_m / 8)
        frame = geometry.create_camera(rng).render(geometry.sample_view(rng, rim_m))
        fitter = RimFitter(LENS, geometry.drogue_diameter_m, TIP_M)
        centre_px = LENS.project_points(rim_m)[0]
        range_errors += [
            fitter.locate(frame, detection).position_camera_m[2] / rim_m[2] - 1
            for detection in detector.detect_near(frame, centre_px, 8, 0.3)
            if np.linalg.norm(detection.centre_px - centre_px) < 3
        ]
    assert len(range_errors) >= 7
    assert abs(np.median(range_errors)) < 0.05


@pytest.mark.parametrize(("offset_px", "is_occluded"), [(-14.0, True), (-60.0, False)])
def test_small_drogue_behind_the_probe_reports_an_uncertain_range(offset_px, is_occluded):
    x_px, y_px = LENS.project_points(TIP_M)[0] + (offset_px, 0.0)
    detection = Detection((x_px - 7.0, y_px - 7.0, x_px + 7.0, y_px + 7.0), 0.8)
    pose = RimFitter(LENS, DROGUE_DIAMETER_M, TIP_M).locate(render_meshes(), detection)
    assert (np.sqrt(pose.covariance_m2[2, 2]) > 0.15 * pose.position_camera_m[2]) == is_occluded

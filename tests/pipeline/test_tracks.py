"""Who is in the tracks, who is who, and who is late."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest

from benchmarks.detection import annotated_players, best_overlaps, kept_players
from cache.features import open_features
from tests.stage import FPS, WIDTH, Figure, filmed, line, stage
from tests.support import refuse, succeed, write_manifest

BLUE = (40, 80, 220)


def tracks(film, options=""):
    """For each person, their lines of the export as (time, x of the centre in pixels, speed, delay)."""
    stage(a=film)
    tracks.summary = succeed(f"pipe extract-tracks {options}").stdout
    succeed("pipe export tracks --out tracks.csv")
    people = {}
    for each in csv.DictReader(Path("tracks.csv").read_text().splitlines()):
        centre = WIDTH * (float(each["x1"]) + float(each["x2"])) / 2
        cells = [each["time"], centre, each["speed"], each["delay_seconds"] or "nan"]
        people.setdefault(int(each["person"]), []).append(cells)
    return {person: np.array(lines, float) for person, lines in people.items()}


def delays_of(people):
    return [np.median(lines[:, 3]) for lines in people.values()]


@pytest.mark.parametrize(
    "camera",
    [lambda _: (1, 0), lambda t: (1, 50 * np.sin(2 * t)), lambda t: (0.9 + 0.12 * t, 0)],
    ids=["still", "pan", "zoom"],
)
def test_delays_are_in_seconds_and_nobody_travels_whatever_the_camera_does(camera):
    people = tracks(filmed(line([0, 0.2, 0, -0.12, 0]), camera=camera))
    assert list(people) == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(delays_of(people), [0, 0.2, 0, -0.12, 0], atol=0.025)
    assert max(np.median(lines[:, 2]) for lines in people.values()) < 0.25  # the pan alone is up to 1.7


def test_a_mirrored_dancer_has_a_delay_and_one_with_other_moves_or_none_has_not():
    team = line([0, 0, 0, 0.16, 0, None])
    team[3].mirrored = True
    team[4].routine = 5
    np.testing.assert_allclose(delays_of(tracks(filmed(team))), [0, 0, 0, 0.16, np.nan, np.nan], atol=0.025)


def test_each_of_two_is_measured_from_the_other():
    np.testing.assert_allclose(delays_of(tracks(filmed(line([0, 0.2])))), [-0.2, 0.2], atol=0.025)


def test_twins_keep_their_numbers_as_they_cross_and_while_one_is_hidden():
    rightward = Figure(lambda t: (80 + 60 * t, 148), hidden=(1.4, 2.6))
    people = tracks(filmed([rightward, Figure(lambda t: (320 - 60 * t, 152))]))
    assert list(people) == [1, 2]
    for lines, start, speed in zip(people.values(), (80, 320), (60, -60), strict=True):
        assert np.diff(lines[:, 0]).max() < 0.13
        np.testing.assert_allclose(lines[:, 0] * FPS, (lines[:, 0] * FPS).round(), atol=1e-3)
        np.testing.assert_allclose(lines[:, 1], start + speed * lines[:, 0], atol=6)
        assert np.median(lines[:, 2]) == pytest.approx(1, abs=0.2)


def test_a_sprinter_whom_the_flow_loses_keeps_one_number_and_has_their_speed():
    (lines,) = tracks(filmed([Figure(lambda t: (20 + 160 * t, 150), height=40)], seconds=2.2)).values()
    assert np.ptp(lines[:, 0]) > 1.5 and np.median(lines[:, 2]) == pytest.approx(4, abs=0.4)


def test_numbers_end_at_a_cut():
    people = tracks([*filmed(line(), seconds=2), *filmed(line(), seconds=2, ground=1)])
    assert len(people) == 8
    assert all((lines[:, 0] < 2).all() == (person <= 4) == (lines[0, 0] < 2) for person, lines in people.items())


def test_the_group_is_kept_with_its_still_dancer_and_the_summary_says_who_is_not():
    watching = Figure((40, 70), None, colour=BLUE)
    far = Figure((330, 40), height=20, colour=BLUE)
    passing = Figure(lambda t: (-30 + 170 * (t - 2), 215), colour=(40, 200, 60), routine=3)
    film = list(filmed([*line([None, 0, 0, 0]), watching, far, passing], seconds=7))
    assert [round(lines[0, 1]) for lines in tracks(film).values()] == pytest.approx([110, 170, 230, 290], abs=2)
    assert "4.0 people" in tracks.summary
    for reason in ("1 far smaller", "1 still, and apart", "passing by"):
        assert reason in tracks.summary
    assert "nobody was left out" in succeed("pipe extract-tracks --people all --name all").stdout
    assert open_features("all")["a"]["person"].max() == 7


def test_a_duet_drops_none_of_the_team_but_the_bench_is_left_out():
    assert len(tracks(filmed([*line([0, 0, None, None, None], y=200), Figure((300, 65), None)], seconds=2))) == 5


def test_a_region_may_be_a_polygon():
    assert len(tracks(filmed(line(), seconds=1), "--region 0,0,1,0,0,1")) == 2  # the upper left half
    assert "2 outside --region" in tracks.summary
    for region in ("0,0,0.5,0.5,1,1", "0,0,1,0,1", "0,0,2,0,0,1", "nan,0,1,1"):
        refuse(f"pipe extract-group --region {region}", "three or more vertices")


def test_it_does_not_show_where_one_stretch_of_work_ends(monkeypatch):
    stage(a=filmed([*line([0, 0.2, 0]), Figure(lambda t: (20 + 15 * t, 200), hidden=(9, 11))], seconds=20))
    succeed("pipe extract-group")
    whole = [open_features(name)["a"] for name in ("tracks", "group")]
    for name in ("tracks", "group"):
        succeed(f"pipe prune {name} --yes")
    monkeypatch.setattr("pipeline.people.tracking.STRETCH", 5)
    monkeypatch.setattr("pipeline.people.measures.STEPS_AT_ONCE", 7)
    succeed("pipe extract-group")
    for name, arrays in zip(("tracks", "group"), whole, strict=True):
        for key, array in open_features(name)["a"].items():
            np.testing.assert_allclose(array.astype(float), arrays[key].astype(float), atol=0.01, err_msg=key)


def test_an_export_makes_what_is_missing_and_overwrites_only_its_own_table():
    stage(a=filmed(line(), seconds=1))
    write_manifest("manifest.csv", "video,id", "a.mp4,a", "gone.mp4,gone")
    for _ in range(2):
        refuse("pipe export group --out group.csv", "gone", status=1)
    header, first, *_ = Path("group.csv").read_text().splitlines()
    assert header.startswith("id,start,end,count,") and first.startswith("a,0.0,0.25,4.0,")
    refuse("pipe export group --out manifest.csv", "may be yours")
    refuse("pipe export boxes --out boxes.csv", "Only tracks and group")
    for name in ("tracks", "group", "tracklets"):
        succeed(f"pipe show {name} a --out {name}.png")


def test_nothing_is_built_on_boxes_that_were_imported_again():
    stage(a=filmed(line(), seconds=1))
    succeed("pipe extract tracks group --people all")
    Path("boxes.pkl").write_bytes(
        pickle.dumps({("a", "0003"): {"boxes": np.full((1, 4), 0.3), "box_label": ["person"]}})
    )
    succeed("pipe import boxes boxes.pkl --fps 25")
    refuse("pipe export group --out group.csv", "has changed since")
    remedy = refuse("pipe extract-group", "has changed since").stderr.splitlines()[-1]
    assert "1.0 people" in succeed(remedy.strip()).stdout
    succeed("pipe extract-group --name new")
    assert open_features("new")["a"]["features"][:, 0].max() == 1


def test_options_that_are_given_count_even_if_other_tracks_or_tracklets_exist():
    stage(a=filmed(line(), seconds=2))
    succeed("pipe extract tracklets tracks --every 0.5 --region 0.5,0,1,1")
    refuse("pipe extract-tracks --boxes others", "pipe extract-boxes")
    assert "of 2 key frames" in succeed("pipe extract-tracks --every 1 --name sparse").stdout
    for name, option, count in [("cropped", "", 2), ("whole", "--region 0,0,1,1", 4)]:
        succeed(f"pipe extract-group --name {name} {option}")
        assert open_features(name)["a"]["features"][0, 0] == count


def test_actors_and_group_in_one_command_share_their_tracklets(hub_models):
    stage(a=filmed([*line(), Figure((40, 70), None, colour=BLUE)], seconds=1))
    assert succeed("pipe extract actors group").stdout.count("tracklets@") == 1
    actors = open_features("actors")["a"]
    assert actors["valid"].sum(axis=1).tolist() == actors["features"].any(axis=-1).sum(axis=1).tolist() == [4, 4]
    assert len(open_features("tracks")) == 1  # and not one of two
    assert "2 beyond the limit" in succeed("pipe extract-actors --max-actors 2 --name two").stdout


def test_volleyball_players_are_kept_and_spectators_are_not(shared, hub_models):
    players = annotated_players(shared / "data" / "volleyball")
    truth, kept = list(players.values()), kept_players(list(players))
    assert (best_overlaps(truth, kept) >= 0.5).mean() >= 0.8
    assert (best_overlaps(kept, truth) >= 0.5).mean() >= 0.8

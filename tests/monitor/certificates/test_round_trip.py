import json
import warnings

import lightgbm
import numpy as np
import pandas as pd
import treecf
from scipy.special import expit, logit

from calwatch.calibrators import Calibrator, write
from calwatch.certificates import ledger
from calwatch.engine.calibrator.steps import Affine, Knots


def test_every_verdict_on_hotel_bookings_equals_rescoring_the_plan(streams, site, cli):
    model = lightgbm.Booster(model_file=streams / "hotel_bookings" / "model.txt")
    frame = pd.read_parquet(streams / "hotel_bookings" / "features.parquet").sample(
        3000, random_state=0
    )
    coded = frame[model.feature_name()].apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    features = coded.to_numpy(float)
    with warnings.catch_warnings(action="ignore"):
        explainer = treecf.Explainer(model, features, [treecf.Freeze("hotel")])

    old = Calibrator((Affine(0.95, 0.05),), {"hotel": {"Resort Hotel": 0.2}})
    write(site.folder / "old.json", old)
    site.configure(calibrator="old.json", repair_segments=["hotel"])
    records = []
    for n, i in enumerate(np.flatnonzero(model.predict(features) > 0.35)[:60]):
        segment, buffer = {"hotel": frame.hotel.iloc[i]}, (0.0, 0.3)[n % 2]
        target = treecf.Target.calibrated(
            old.for_segment(segment), range=(0.05, 0.2), buffer_logit=buffer
        )
        result = explainer.explain(features[i], target, seed=0)
        certificate = explainer.certificate(features[i], result, target)
        records.append({"id": frame.id.iloc[i], "segment": segment, "certificate": certificate})
    records = [record for record in records if "plan" in record["certificate"]]
    (site.folder / "plans.json").write_text(json.dumps(records))
    added = cli("certificates", "add", "plans.json", "--json")
    assert added["counts"]["valid"] == added["provenance"]["confirmed"] == len(records) > 50

    bend = Knots([-3, -1.5, 0], [-2.9, -1.25, 0.1])
    new = old.then(bend).with_offsets({"hotel": {"Resort Hotel": 0.45, "City Hotel": -0.05}})
    write(site.folder / "new.json", new)
    cli("calibrators", "import", "new.json")
    listed = cli("certificates", "list", "--json")["certificates"]

    plans = np.array([record["certificate"]["plan"]["x_cf"] for record in records], dtype=float)
    resort = np.array([record["segment"]["hotel"] == "Resort Hotel" for record in records])
    z = 0.95 * logit(model.predict(plans)) + 0.05
    z = z + np.interp(z, [-3, -1.5, 0], [0.1, 0.25, 0.1]) + np.where(resort, 0.45, -0.05)
    room = np.minimum(z - logit(0.05), logit(0.2) - z)
    buffers = np.array([verdict["buffer_logit"] for verdict in listed])
    expected = np.select([room < 0, room < buffers], ["invalid", "at_risk"], "valid").tolist()
    assert [verdict["status"] for verdict in listed] == expected
    assert set(expected) == {"valid", "at_risk", "invalid"}
    assert np.allclose([verdict["probability"] for verdict in listed], expit(z), rtol=0, atol=1e-9)
    with site.read() as connection:
        stored = ledger.counts(connection, "m", 0)
    assert all(stored[status] == expected.count(status) for status in stored)

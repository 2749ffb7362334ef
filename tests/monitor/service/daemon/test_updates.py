import sqlite3
from contextlib import closing

from tests.servers import Daemon, until
from tests.sites import portfolio


def test_a_locked_source_holds_up_no_other_model_and_no_upload(site):
    predictions, _ = portfolio(days=10, per_day=3000)
    source = {"url": f"sqlite:///{site.folder}/source.db", "table": "p", "timeout": "5m"}
    others = {"locked": {"maturity": "1d", "predictions": source}}
    site.configure({"every": "1s", "models": others})
    with closing(sqlite3.connect(site.folder / "source.db", isolation_level=None)) as database:
        predictions[:10].to_sql("p", database, index=False)
        with Daemon(site.folder) as daemon:
            daemon.ready()
            database.execute("UPDATE p SET channel = 'web'")
            database.execute("BEGIN EXCLUSIVE")
            for count in (5, 9):
                site.drop(f"p{count}.csv", predictions[:count])
                until(lambda count=count: site.status()["predictions"] == count, seconds=30)
            body, kind = predictions.to_csv(index=False), {"Content-Type": "text/csv"}
            answer = daemon.http.post("/v1/models/m/predictions", content=body, headers=kind)
            assert answer.status_code == 200

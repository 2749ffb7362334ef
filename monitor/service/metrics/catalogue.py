"""Every metric's name and help. A name that ends in _total is a counter, any other a gauge."""

PREFIX = "calwatch_"

FAMILIES = {
    # A model.
    "model_state": "1 for the model's state, 0 for the others.",
    "predictions": "Predictions taken in.",
    "labels": "Labels taken in.",
    "unmatched_labels": "Labels that have no prediction yet.",
    "set_aside_rows": "Rows set aside as bad.",
    "repairs_paused": "1 while a person holds repairs.",
    "open_incidents": "Incidents still open, by kind.",
    "events_total": "Events in the audit trail, by kind.",
    "certificates": "Live certificates, by verdict.",
    # A model version.
    "calibrator_info": "The fingerprint of the calibrator in force.",
    "challenger_waiting": "1 while a challenger waits for a person.",
    "judged_to_timestamp_seconds": "The end of the latest due period that held evidence.",
    "label_coverage_ratio": "The share of recent due predictions that have a label.",
    "label_lag_seconds": "The median delay of positives' labels.",
    # Recent due rows under the calibrator in force: all of them, or a segment's.
    "evidence": "Evidence for drift, as a share of the alarm level.",
    "rows": "Recent labelled rows behind the figures.",
    "mean_probability": "The mean calibrated probability.",
    "observed_rate": "The base rate: the share of positive labels.",
    "ece": "Expected calibration error, over ten quantile buckets.",
    "brier": "Brier score.",
    "log_loss": "Log loss.",
    "auc": "Area under the ROC curve.",
    "intercept": "The log-odds to add to every probability for their mean to be right.",
    "slope": "Calibration slope: under 1 is too extreme, over 1 too timid.",
    "region_rows": "Recent labelled rows in the decision region.",
    "region_mean_probability": "The mean calibrated probability in the decision region.",
    "region_observed_rate": "The share of positive labels in the decision region.",
    "bucket_rows": "Recent labelled rows in a tenth of the probabilities.",
    "bucket_mean_probability": "The mean calibrated probability in a bucket.",
    "bucket_observed_rate": "The share of positive labels in a bucket.",
    "segments_left_out": "Segments that max_series left no room for.",
    # The daemon.
    "build_info": "The release of calwatch.",
    "leader": "1 if this daemon runs the cycles, 0 if it stands by.",
    "ready": "1 if /readyz succeeds.",
    "store_up": "1 if the store answered when last asked.",
    "cycles_total": "Cycles that this process has run, by result.",
    "cycle_duration_seconds": "How long the latest cycle took.",
    "cycle_interval_seconds": "The time between cycles, as configured.",
    "last_good_cycle_timestamp_seconds": "When this process last ended a good cycle.",
    "model_failing": "1 if the latest cycle could not bring the model up to date.",
    "outbox_alerts": "Alerts that wait for their receiver.",
    "outbox_oldest_timestamp_seconds": "When the oldest waiting alert was queued.",
    "alert_attempts_total": "This process's attempts to deliver an alert, by result.",
    "http_responses_total": "This process's HTTP responses, by status.",
}

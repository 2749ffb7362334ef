import json
import logging

from calwatch.service import logs


def test_a_line_is_one_json_object_with_no_secret_in_any_field(site, capsys, monkeypatch):
    monkeypatch.setenv("CALWATCH_TOKEN", "the-api-token")
    monkeypatch.setenv("HOOK_KEY", 'quoted"key')
    routes = [{"webhook": "https://me:pass%20word@localhost/x", "secret": "${HOOK_KEY}"}]
    logs.hide_secrets(site.configure({"alerts": routes}).config)
    with logs.to_stderr():
        try:
            raise ValueError('quoted"key')
        except ValueError:
            about = {"model": "the-api-token", "rows": 3}
            logging.getLogger("calwatch.x").exception("two\nlines, %s", "pass word", extra=about)
    (line,) = capsys.readouterr().err.splitlines()
    fields = json.loads(line)
    assert (fields["level"], fields["message"]) == ("error", "two\nlines, ***")
    assert (fields["model"], fields["rows"]) == ("***", 3)
    assert fields["traceback"].endswith("ValueError: ***")


def test_on_a_terminal_users_text_cannot_move_the_cursor():
    record = logging.makeLogRecord({"msg": "a\x1b[2Jb", "levelname": "INFO", "model": "m\x1b"})
    assert logs.Formatter(as_json=False).format(record).endswith('a [2Jb model="m\\u001b"')

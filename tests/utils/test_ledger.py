from motes.utils.ledger import Ledger


def test_the_log_has_one_line_for_each_kind_and_losses_come_first(caplog):
    caplog.set_level("INFO", "motes")
    ledger = Ledger()
    ledger.not_needed("README.md", "not an image")
    ledger.assume("a.png", "background", "image")
    for line in range(1, 5):
        ledger.leave_out("a.csv", "no class", "row", count=2, line=line)
    ledger.log()
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", "left out 8 rows: no class (a.csv:1, a.csv:2, a.csv:3, ...)"),
        ("INFO", "did not need 1 file: not an image (README.md)"),
        ("INFO", "assumed for 1 image: background (a.png)"),
    ]

"""The plugin behind `--quick`. It leaves out the slow tests, and says how many there were."""

import pytest


class QuickSuite:
    left_out = 0

    # It comes last, so that it counts only the tests that `-k` has chosen.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        slow = [item for item in items if item.get_closest_marker("slow")]
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        self.left_out = len(slow)
        # Under xdist the workers collect, and another process writes the summary.
        if hasattr(config, "workeroutput"):
            config.workeroutput["left_out"] = self.left_out

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node, error):
        if not error:
            self.left_out = node.workeroutput.get("left_out", 0)

    def pytest_terminal_summary(self, terminalreporter):
        if self.left_out:
            line = f"Slow tests left out: {self.left_out:,}. `scripts/test --all` runs them too."
            terminalreporter.write_line(line)

"""Another name for `wall_clock.Moment`."""

from subagentd.util.wall_clock import Moment

__all__ = ["Moment"]

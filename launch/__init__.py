"""Runs `p5` on other machines. It needs only the standard library; docs/launch.md is the manual."""

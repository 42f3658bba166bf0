"""Readers of logs, workbooks and MATLAB files."""

"""Judging sides: trained opponents, the result of all sides, and matches."""

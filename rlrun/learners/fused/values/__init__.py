"""The compiled twins of the kinds in `rlrun/values/`. tests/learners/test_agreement.py compares each pair."""

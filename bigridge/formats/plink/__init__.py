"""PLINK's binary filesets, and the tables of people that go with them."""

"""A whole backend in one folder, for a test that copies it into `autotune/backends`. Its library is numpy."""

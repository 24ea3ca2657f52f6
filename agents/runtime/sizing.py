"""TEMPORARY"""

from typing import Any

Needs: Any = int

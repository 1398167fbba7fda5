# The vector width. A narrower one can be faster where a row does not fill the widest.
compiled:
  lanes: [native_lanes, 8, 4]
constraints:
  - lanes in [4, 8, 16] and lanes <= native_lanes

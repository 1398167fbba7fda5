compiled:
  passes: [1, 20]
  width: [4, 16, 64]
constraints:
  - width <= widest

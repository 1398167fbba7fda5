# How a layer is shared between threads. Included by every CPU family.
launched:
  threads: [cores, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
  grain: [1, 4]  # pieces of work per thread: with more, a fast core takes over from a slow one
roles: {threads: [threads], sharing: [grain]}
constraints:
  - threads <= cores
  - threads == 1 or threads * 4 >= cores or threads in [2, 4, 8, 16]
  - grain <= 8
  - threads > 1 or grain == 1

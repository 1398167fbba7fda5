# The axis that threads split.
include: [_threads]
launched:
  split: [pixels, channels, both]  # both: two halves of the channels, and the pixels within each
roles: {sharing: [split], variant: [split]}
constraints:
  - threads > 1 or split == "pixels"
  - split != "both" or threads >= 4 and threads % 2 == 0

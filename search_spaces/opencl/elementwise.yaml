include: [_items, _halves]
compiled:
  along: [result, input, longest]  # vectors follow the fastest axis of the result or of the input, or the longest axis

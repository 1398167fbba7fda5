source: halve.cl
operator: halve
sizes: {n: 64}
arguments: {y: "zeroed[n]", x: "in[n]", n: int, by: float, staged: "local[GROUP]"}
global_size: [n]
local_size: [GROUP]
parameters: {GROUP: [4, 8]}
constraints: [GROUP <= max_group, GROUP <= max_side, max_depth >= 1, GROUP <= local_floats]

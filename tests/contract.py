"""The cases that every family must pass, and the ways to draw configurations and layouts for them."""

import random
from dataclasses import replace

import numpy as np

from autotune.families import Pick
from autotune.graph.layers import lone_layer
from autotune.graph.view import View
from autotune.ops.catalogue import parse_problem
from autotune.ops.dtypes import BOOL, DTYPES, FP16, FP64, INT8, INT32, INT64, UINT8, UINT64
from autotune.ops.operators.elementwise import ELEMENTWISE, TAIL_OPERATORS, Binary
from autotune.runtime.builder import Builder
from autotune.tuning.lone import lone_model
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.segments import harness_for
from autotune.tuning.measure.target import LocalTarget

# Sizes sit below, at and above the tiles' edges (4, 8 and 16 lanes; up to 16 pixels), with 1, 3, 5 and 17 channels.
_TEXT = """
conv2d 1x1x1x1 out_channels=1 kernel=1
conv2d 1x3x5x3 out_channels=5 kernel=1 post=add:c,relu layout=nchw,nhwc
conv2d 2x17x3x5 out_channels=17 kernel=1 post=add:c,add:t,prelu:c
conv2d 1x64x4x4 out_channels=64 kernel=1 post=mul:1x1x4x1,clip:0:6
conv2d 1x32x7x7 out_channels=65 kernel=1 stride=2 post=add:c
conv2d 1x32x6x7 out_channels=8 kernel=1 groups=4 post=add:c
conv2d 1x20x3x3 out_channels=68 kernel=1 groups=4 layout=nhwc,nchw
conv2d 2x35x7x11 out_channels=5 kernel=1 post=add:c,relu layout=nhwc,nchw
conv2d 1x17x5x19 out_channels=15 kernel=1 post=mul:1x1x5x1,add:t layout=nchw
conv2d 2x3x9x9 out_channels=2 kernel=1 stride=2 layout=nhwc,nchw
matmul 1x128x33 post=add:c
matmul 13x5x15 post=add:t,sigmoid layout=ba,ab
matmul 2x263x97
matmul 23x131x101 post=add:c,gelu
matmul 9x100x97 post=add:t layout=ba,ab
conv2d 2x99x5x3 out_channels=97 kernel=1 stride=2 post=add:c,add:t,relu
preact_conv2d 1x107x3x3 out_channels=96 post=add:c,gelu layout=nchw,nhwc
conv2d 2x16x9x8 out_channels=128 kernel=2,4 stride=2,1 padding=1,0,2,3 dilation=1,2 post=add:c
matmul 37x160x224 post=add:c,gelu
conv2d 2x128x9x7 out_channels=160 kernel=1 stride=2 post=add:c,add:t,relu
preact_conv2d 1x192x5x7 out_channels=128 post=add:c layout=nchw
conv2d 1x1x6x7 out_channels=3 kernel=3 padding=1
conv2d 2x3x15x33 out_channels=32 kernel=3 stride=2 padding=1 post=add:c,relu layout=nchw,nhwc
conv2d 1x3x11x20 out_channels=17 kernel=7,5 stride=2,3 padding=3,0,1,4 dilation=1,2 layout=nchw,nhwc
conv2d 1x2x23x45 out_channels=17 kernel=7,9 stride=2,4 padding=3,0,1,5 post=add:t
conv2d 2x17x11x14 out_channels=19 kernel=3,5 stride=2 padding=1,0,0,2 post=add:c,add:t
conv2d 1x5x8x9 out_channels=5 kernel=3 padding=2 dilation=2 post=add:t
conv2d 2x9x11x14 out_channels=17 kernel=3 padding=2,3,1,4 dilation=2,3 post=add:c,add:t
conv2d 2x17x9x13 out_channels=33 kernel=3 padding=1,0,0,2 post=add:c,add:t,relu
conv2d 1x64x8x8 out_channels=64 kernel=3 padding=1 post=add:c
conv2d 2x65x7x5 out_channels=70 kernel=3 padding=1 post=add:c,add:t
conv2d 1x72x9x3 out_channels=66 kernel=7,1 padding=3,0
conv2d 1x40x6x6 out_channels=33 kernel=5 padding=2
conv2d 1x16x9x17 out_channels=16 kernel=1,7 padding=0,3
conv2d 1x8x17x4 out_channels=15 kernel=7,1 padding=3,0
conv2d 1x16x9x9 out_channels=24 kernel=5 padding=2
conv2d 1x16x2x9 out_channels=32 kernel=2
conv2d 1x12x5x5 out_channels=18 kernel=3 padding=1 groups=6
conv2d 1x5x4x4 out_channels=10 kernel=1 padding=1 groups=5
conv2d 1x3x7x16 out_channels=3 kernel=3 padding=1 groups=3 layout=nchw,nhwc
conv2d 2x5x6x17 out_channels=5 kernel=3 stride=2 padding=0,0,1,1 groups=5 post=add:c,clip:0:6
conv2d 1x17x7x7 out_channels=17 kernel=3 padding=4 dilation=4 groups=17 post=add:t
conv2d 1x32x9x15 out_channels=32 kernel=5,3 padding=2,1 groups=32 post=add:c,hardswish
depthwise_branches 1x8x9x20 kernel=3 stride=2 dilations=1,2,3,4 cumulative=1 post=mul:c,add:c,prelu:c
depthwise_branches 2x17x7x7 kernel=3 dilations=1,1,2
preact_conv2d 1x5x3x3 out_channels=3
preact_conv2d 2x17x5x3 out_channels=33 post=add:c,relu
preact_conv2d 1x96x7x7 out_channels=64
max_pool2d 1x1x12x12 kernel=1 stride=2 ceil_mode=1
max_pool2d 2x17x9x14 kernel=3 stride=2 ceil_mode=1 post=relu
max_pool2d 1x32x6x9 kernel=1,2 stride=2,1 padding=0,1 dilation=1,2
avg_pool2d 1x3x16x67 kernel=3 stride=2 padding=1 layout=nchw
avg_pool2d 2x5x8x8 kernel=3 stride=2 padding=1 ceil_mode=1 count_include_pad=0 post=add:c
avg_pool2d 1x16x7x18 kernel=3 stride=1 padding=1 count_include_pad=0
avg_pool2d 2x2x9x20 kernel=2,3 stride=2,1 padding=1 count_include_pad=0 post=add:c layout=nchw
max_pool2d 1x1x9x40 kernel=3 stride=3 padding=1 layout=nchw
copy scalar
copy 2x17x5x7 layout=nchw,nhwc
copy 1x3x9x33 layout=nhwc,nchw
copy 2x3x2x5x4 layout=abcde,caebd
mul 1x5x7x3 1x5x1x1 post=add:c,prelu:c
sub 4x1x17 1x3x17
add 1x64x8x8 post=relu
pad 1x5x4x6 before=0,0,1,2 after=0,0,3,0 value=1.5 post=relu
pad 2x17x4x3 before=0,3,1,0 after=1,16,0,2 mode=reflect
pad 2x3x21 before=0,1,0 after=0,0,20 value=-2 post=add:t
pad 3x33 before=1,2 after=0,5 mode=edge
pad 1x3x5x5 before=0,0,2,2 after=0,0,2,2 mode=wrap layout=nchw
interleave 1x1x2x3
selected_conv2d 1x5x3x3 out_channels=3 runs=0,1,3,2 layout=nchw,nhwc
selected_conv2d 2x40x5x3 out_channels=33 runs=2,7,20,17 post=add:c,relu
selected_conv2d 1x96x7x7 out_channels=64 runs=0,16,48,48
interleave 2x5x3x3 post=relu
interleave 1x17x4x5
interleave 1x32x3x3
depth_to_space 1x64x3x4 block=2 size=6,8 post=add:t
depth_to_space 2x102x3x3 block=3,2 start=1,2 size=7,3
depth_to_space 1x20x2x5 block=1,4 size=2,19 channels_first=1 post=relu
resize 1x1x3x3 size=1,5
resize 2x5x4x7 size=8,14 coordinates=align_corners post=add:t
resize 1x17x9x5 size=4,11 mode=nearest coordinates=asymmetric
resize 2x2x8x19 size=16,38 coordinates=align_corners post=mul:c layout=nchw
resize 1x3x20x40 size=7,17 mode=nearest layout=nchw
resize 1x17x4x5 size=9,7 mode=cubic exclude_outside=1
resize 1x4x20x9 size=6,9 antialias=1
gather 7x17 2x3 post=add:t
gather 2x5x3 19 axis=2
gather 3x4x32 scalar axis=1
gather 2x5x9 2x3x9 axis=1 elements=1
layer_norm 2x3x64 post=mul:c,add:c
layer_norm 2x17x5x3 axes=2,3 post=mul:c,relu
layer_norm 3x5x19 axes=1,2 centred=0 epsilon=0.1 post=mul:1x5x1
layer_norm 2x4500
reduce 2x17x7x7 axes=2,3 post=relu
reduce 1x32x9x33 axes=1 kind=max
reduce 3x5x1100 axes=2 kind=sum
reduce 4x3x5 axes=0,2 kind=min
reduce 1x1x3x3 axes=0,1,2,3
softmax 1x1000 axis=1
softmax 1x2x9x17 axis=1 layout=nhwc,nchw
softmax 3x17x5 axis=1 post=log
softmax 3x197
softmax 2x512
softmax 1x33x3 axis=2
matmul 2x3x5x17 2x3x17x9 post=mul:s
matmul 3x1x8x4 2x4x33
matmul 2x15x9 2x9x70 post=add:c,relu layout=acb,abc
matmul 1x1x5 5x1
matmul_nbits 1x1x1 block=16 dtype=fp32,uint8,fp32
matmul_nbits 1x200x131 dtype=fp32,uint8,fp32,uint8 post=add:c
matmul_nbits 3x41x17 bits=2 block=16 dtype=fp32,uint8,fp32,fp32 post=add:t,gelu layout=ba,ab
matmul_nbits 13x256x64 bits=8 block=128 dtype=fp32,uint8,fp32 post=mul:c,cast:fp16
matmul_nbits 37x1100x33 block=48 dtype=fp32,uint8,fp32,uint8 post=add:c,relu
matmul_nbits 18x2100x25 bits=8 dtype=fp32,uint8,fp32 post=add:c layout=ba,ab
matmul_nbits 17x30x5 bits=2 dtype=fp32,uint8,fp32 layout=ab,ba
attention 1x1x1 1x1x1 1x1x1
attention 2x4x3x17 2x2x150x17 1x1x150x70 4x1x1 2x1x3x150 causal=1 post=mul:c
attention 2x2x37x16 2x2x141x16 2x2x141x16 1 2x1x1x141 guarded=1 layout=nhcw,nhcw
attention 3x61x5 1x55x5 3x55x19 61x55 3x61x55 causal=1 guarded=1 post=add:t layout=acb,abc
rotary 2x3x5x34 2x1x5x34 layout=nhcw,nhcw
rotary 3x2x40 2x20 interleaved=1 post=mul:s
rotary 7x6 6 interleaved=1
lstm_steps 5x1x12 hidden=3
lstm_steps 4x2x136 hidden=17 direction=bidirectional
lstm_steps 3x1x256 hidden=64 direction=reverse cells=1
gru_steps 4x2x102 hidden=17 direction=bidirectional
gru_steps 3x2x198 hidden=33 direction=bidirectional linear_before_reset=0
lstm_steps 4x2x136 hidden=17 direction=bidirectional dtype=fp32,int8,fp32,fp32
lstm_steps 3x1x256 hidden=64 cells=1 dtype=fp32,int8,fp32,fp32
rnn_steps 4x1x32 hidden=32 direction=reverse
rnn_steps 3x2x5 hidden=5 activation=relu
gather 7x17 2x3 dtype=fp32,int64 post=add:t
gather 2x5x9 2x3x9 axis=1 elements=1 dtype=fp32,uint8 post=cast:fp16
gather 300x5 19 dtype=int64,int32 post=mul:s,mod:t
gather 2x5x3 4 axis=2 dtype=fp16,int16
gather 9 2x20 dtype=bool,int64 post=cast:fp32,mul:s
cumsum 3x40
cumsum 2x17x3x5 axis=2 exclusive=1 reverse=1 dtype=int64 layout=nchw,nhwc
scatter 7x17 9x17 dtype=fp32,int64,fp32
scatter 2x5x3 2x19x3 axis=1 reduction=add dtype=int32,int8,int32
nonzero 3x1x7 count=21 dtype=bool layout=cba,ab
nonzero 4x9 count=5
top_k 19x37 count=6
top_k 2x9x3 axis=1 count=9 largest=0 dtype=uint8
suppress 2x3x70
uniform scalar to=2,3,5,7 stream=3 dtype=int64 post=log,mul:t
positions 1 start=-3 count=37 dtype=int64
copy 2x17x5x7 dtype=uint64 layout=nchw,nhwc
copy 3x33 dtype=bf16
cast 1x3x9x33 to=fp32 dtype=uint8 post=mul:c,add:c,sigmoid
cast 1x3x9x33 to=fp32 dtype=int64 layout=nhwc,nchw post=mul:s,cast:bf16
cast 3x37 to=fp32 dtype=fp16 post=relu
cast 3x37 to=fp32 dtype=bf16
cast 3x37 to=fp16
cast 3x37 to=int8 post=mul:t,cast:uint32,shift_left:t
cast 3x37 to=bool dtype=fp64 post=max:t,cast:int16
cast scalar to=uint64 dtype=fp64
mul 4x1x17 1x3x17 dtype=int32 post=add:c,div:t,cast:fp64,div:s,less:t,cast:bool
equal 2x19 dtype=int64 post=cast:fp32,mul:s,add:t
reduce 4x3x5 axes=0,2 kind=sum dtype=int64 post=abs
reduce 2x17x7x7 axes=2,3 kind=max dtype=uint8
reduce 3x40 axes=1 dtype=int16
reduce 9x7 axes=1 dtype=uint64
reduce 3x40 axes=0 dtype=fp64
reduce 3x4x2 axes=1 kind=min dtype=bool
matmul 5x7x19 dtype=int64 post=add:c
matmul 3x1x8x4 2x4x33 dtype=fp64
check 3x17 first=-4 last=3 dtype=int64
check 2x3 first=-300 last=299 dtype=uint8
check 5 first=0 last=0 inside=0 dtype=int32
conv2d 1x17x5x3 out_channels=33 kernel=1 post=add:c,cast:fp16
conv2d 1x16x6x6 out_channels=16 kernel=3 padding=1 post=add:c,cast:bf16
conv2d 1x17x7x7 out_channels=17 kernel=3 padding=1 groups=17 post=cast:fp64
max_pool2d 2x17x9x14 kernel=3 stride=2 post=mul:s,cast:int8
reduce 3x5x19 axes=2 kind=max post=cast:int64
add 3x37 post=greater:t,cast:bool
softmax 3x197 post=cast:fp16
dist scalar p=1
dist 3x5x17 1x5x1 post=relu
dist 70001
dist 300x1 1x33 p=inf
dist 2x3x4x5 3x1x5 p=-inf
dist 9x130 p=0
dist 1100x3 3 p=3
dist 4x65 p=0.7
dist 129 p=-1.5
"""
# A quantised model's. `~` stands for the steps that take sums to bytes.
_QUANTISED_TEXT = """
conv2d 1x1x1x1 out_channels=1 kernel=1 dtype=uint8,int8
conv2d 1x64x5x7 out_channels=65 kernel=1 dtype=uint8,int8,uint8 post=~:uint8,cast:fp32,mul:s,add:t:uint8,saturate:uint8
conv2d 2x17x3x5 out_channels=17 kernel=1 stride=2 dtype=int8,int8,int8 post=~:int8
conv2d 1x32x6x7 out_channels=8 kernel=1 stride=2 groups=4 dtype=uint8,int8 post=cast:fp32,mul:c layout=nhwc,nchw
conv2d 2x3x15x17 out_channels=32 kernel=3 stride=2 padding=1 dtype=uint8,int8,uint8 post=~:uint8 layout=nchw,nhwc
conv2d 1x3x11x20 out_channels=17 kernel=7,5 stride=2,3 padding=3,0,1,4 dilation=1,2 dtype=int8,int16,int8 layout=nchw
conv2d 1x5x8x9 out_channels=5 kernel=3 padding=2 dilation=2 dtype=int8 post=~:int16
conv2d 1x72x6x5 out_channels=33 kernel=3 padding=1 dtype=uint8,int8,uint8
conv2d 1x12x5x5 out_channels=18 kernel=3 padding=1,0,0,2 groups=6 dtype=uint8,int16,uint8 post=~:uint8
conv2d 2x17x6x9 out_channels=17 kernel=3 stride=2 padding=1 groups=17 dtype=uint8,int8,uint8 post=~:uint8
conv2d 1x5x4x7 out_channels=5 kernel=3 padding=1 groups=5 dtype=int8,int8,int8
conv2d 1x32x3x7 out_channels=32 kernel=1,3 groups=32 dtype=uint8,int8 post=cast:fp32,mul:c,prelu:c,mul:s,saturate:int8
conv2d 1x35x7x19 out_channels=35 kernel=5,4 padding=2,1,0,3 groups=35 dtype=int8,int8,int8 post=~:int8
conv2d 1x16x7x9 out_channels=16 kernel=3 padding=4 dilation=3,4 groups=16 dtype=uint8,int16,uint8 post=cast:fp32,mul:c
conv2d 1x70x3x9 out_channels=70 kernel=3 padding=1 groups=70 dtype=uint8,int8 post=cast:fp32,mul:c,add:t,saturate:uint8
conv2d 1x9x9x21 out_channels=9 kernel=2,7 stride=1,3 padding=1 groups=9 dtype=uint8,int8 layout=nchw,nhwc
conv2d 2x24x2x33 out_channels=24 kernel=1,5 dilation=1,2 groups=24 dtype=uint8,int8 post=cast:fp32,add:t,saturate:uint8
conv2d 2x20x9x13 out_channels=33 kernel=3 padding=1,0,0,2 dtype=uint8,int8,uint8 post=~:uint8
conv2d 1x12x9x15 out_channels=16 kernel=5,1 padding=2,0 dtype=int8,int16 post=cast:fp32,mul:c
conv2d 1x1x7x33 out_channels=24 kernel=3,7 stride=2,3 padding=3,2 dilation=2,1 dtype=int8,int8,int8 post=~:int8
conv2d 1x231x8x9 out_channels=9 kernel=3 padding=1 dtype=int8,int8,int8 layout=nchw,nhwc
conv2d 1x16x5x17 out_channels=16 kernel=1,7 padding=0,3 dtype=uint8,int8,uint8 post=~:uint8
conv2d 1x9x7x7 out_channels=24 kernel=2 dtype=uint8,int16
preact_conv2d 2x75x3x5 out_channels=17 dtype=uint8,int8,uint8,fp32 post=~:uint8
preact_conv2d 1x13x3x3 out_channels=9 dtype=uint8,int16,uint8,fp32 layout=nchw,nhwc
selected_conv2d 2x90x3x5 out_channels=17 runs=1,5,20,1,33,57 dtype=uint8,int8,uint8 post=~:uint8
selected_conv2d 1x9x3x3 out_channels=9 runs=0,2,4,5 dtype=int8,int8 layout=nchw,nhwc
interleave 2x29x3x3 dtype=uint8 post=cast:fp32,mul:s,saturate:uint8
copy 1x70x16x17 dtype=int8 layout=nchw,nhwc
matmul 1x1031x33 dtype=uint8,int8,uint8
matmul 13x5x15 dtype=uint8 post=cast:fp32,mul:c,add:c,gelu layout=ba,ab
matmul 2x5x17 2x17x9 dtype=uint8,int8,uint8 post=cast:fp32,mul:s
max_pool2d 2x70x7x9 kernel=3 stride=2 padding=1 ceil_mode=1 dtype=uint8
max_pool2d 1x17x6x9 kernel=1,2 stride=2,1 padding=0,1 dilation=1,2 dtype=int8
max_pool2d 1x3x9x20 kernel=3 stride=3 padding=1 dtype=int8 layout=nchw
max_pool2d 1x16x5x5 kernel=2 dtype=uint8 post=~:uint8
avg_pool2d 1x17x8x8 kernel=3 stride=2 padding=1 count_include_pad=0 dtype=uint8 post=mul:s,add:s,saturate:uint8
avg_pool2d 2x5x7x7 kernel=7 dtype=int8
avg_pool2d 2x3x9x37 kernel=3 stride=2 padding=1 dtype=uint8 post=add:1x1x5x19,saturate:uint8 layout=nchw,nhwc
avg_pool2d 1x3x5x21 kernel=2,3 stride=1,2 padding=0,1,1,2 dtype=int8 post=mul:c
avg_pool2d 1x2x3x3 kernel=2 stride=1 dtype=uint8
avg_pool2d 2x40x6x9 kernel=3 stride=1 padding=1 dtype=int8 post=mul:c,saturate:int8
avg_pool2d 1x9x5x7 kernel=2,3 stride=2 ceil_mode=1 dtype=uint8 layout=nchw,nhwc
avg_pool2d 1x19x3x41 kernel=3,41 dtype=uint8 post=mul:s,saturate:uint8
cast 2x37x3x5 to=fp32 dtype=uint8 post=add:s,mul:s,saturate:uint8,cast:fp32,mul:@3,mul:s,saturate:int8
depthwise_branches 2x17x7x9 kernel=3 dilations=1,2,3 cumulative=1 dtype=uint8,int8,uint8,fp32
depthwise_branches 1x8x9x20 kernel=3,5 stride=2 dilations=2,1 dtype=int8,int16,int8,fp32 post=cast:fp32,add:c,mul:c
interleave 2x29x3x5 dtype=uint8
interleave 2x16x3x5 dtype=int8
interleave 1x5x3x2 dtype=uint8
copy 3x71 dtype=uint8
cast 2x45x3x5 to=fp32 dtype=uint8 post=mul:c,add:c,saturate:int8
copy 2x21x19x23 dtype=int8 layout=nchw,nhwc
byte_range 3
byte_range 2x21x9x13 apart=2
byte_range 7x403 layout=ba,ab
byte_range 5x3 apart=0,1
round_div 1x3x9x33 1x1x1x1 post=add:s,saturate:uint8 layout=nchw,nhwc
saturate 3x37 to=int8 post=cast:fp32,mul:t:int8,saturate:uint16
mul 1x17x4x5 1x17x1x1 dtype=fp32,uint8 post=saturate:int8
cast 2x17x3x5 to=fp32 dtype=uint8 post=mul:s,add:t:int8,saturate:uint8
conv2d 1x16x6x6 out_channels=16 kernel=3 padding=1 post=round_div:s,add:s,saturate:int8
""".replace("~", "cast:fp32,mul:c,add:c,saturate")
_ROUNDED_TEXT = """
conv2d 2x17x3x5 out_channels=17 kernel=1 arithmetic=int16 post=add:c,add:t,prelu:c
matmul 33x200x40 arithmetic=int8 post=add:c,gelu
conv2d 1x9x9x21 out_channels=9 kernel=3 padding=2 dilation=2,5 arithmetic=int16
conv2d 2x3x9x33 out_channels=17 kernel=5,3 stride=2 padding=1 dilation=2,1 arithmetic=int16 layout=nchw,nhwc
conv2d 1x12x5x5 out_channels=18 kernel=3 stride=1,2 padding=1 groups=6 arithmetic=int8
preact_conv2d 1x37x3x3 out_channels=9 arithmetic=int16
selected_conv2d 1x40x3x3 out_channels=9 runs=1,5,20,14 arithmetic=int8
conv2d 2x17x7x9 out_channels=33 kernel=3 padding=1,0,0,2 arithmetic=int16 post=add:c,add:t,relu
conv2d 1x72x9x3 out_channels=18 kernel=7,1 padding=3,0 arithmetic=int16
conv2d 1x32x5x6 out_channels=16 kernel=3 padding=1 arithmetic=int8
conv2d 1x5x6x19 out_channels=9 kernel=3 padding=1 arithmetic=fp16 post=add:c
matmul 17x70x20 arithmetic=bf16 layout=ba,ab
matmul 3x33x9 arithmetic=bf16x3
matmul 1x1050x20 arithmetic=int8
"""
# The sparse operators' own, which need a pattern: empty and very long rows, and widths around the tiles' edges.
_SPARSE_TEXT = """
spmm 1x1x1 nnz=1
spmm 64x32x1 nnz=512 skew=4
spmm 256x4096x1 nnz=8192 skew=64
spmm 16x256x5 nnz=512 skew=16
spmm 256x64x33 nnz=256 skew=16
spmm 32x32x147 nnz=128
sddmm 1x1x1 nnz=1
sddmm 64x3x32 nnz=256 skew=4
sddmm 16x37x128 nnz=256 skew=16
sddmm 128x64x8 nnz=128 transposed=1
sddmm 32x19x32 nnz=128 transposed=1
spgemm 1x1x1 nnz=1
spgemm 64x32x128 nnz=256 b_nnz=512 c_nnz=64
spgemm 128x128x128 nnz=128 skew=16
spgemm 32x32x1048576 nnz=128 c_nnz=256
spgemm 256x256x256 nnz=2048 band=1
spsm 1x1 nnz=1
spsm 512x1 nnz=2048 levels=4
spsm 64x5 nnz=512 levels=64
spsm 256x33 nnz=1024 skew=16 levels=16
spsm 64x147 nnz=256 levels=4
"""
_EVERY_OPERATOR = [
    f"{name} 3x17" + " min=-0.5 max=0.75" * (name == "clip") + " 1x17" * isinstance(operator, Binary)
    for name, operator in ELEMENTWISE.items()
]
_EVERY_TYPE = [
    f"{name} 3x17" + " 1x17" * isinstance(operator, Binary) + f" dtype={dtype}"
    for dtype in (INT8, INT32, INT64, UINT8, UINT64, BOOL, FP64)
    for name, operator in TAIL_OPERATORS.items()
    if name != "cast" and operator.takes != "floats" and operator.is_defined_for(dtype)
]
_EVERY_TYPE += [f"cast 3x17 to={to} dtype={dtype}" for dtype in DTYPES for to in DTYPES if to != dtype]
TYPED_PROBLEMS = [parse_problem(line) for line in _EVERY_TYPE]
QUANTISED_PROBLEMS = [parse_problem(line) for line in _QUANTISED_TEXT.strip().splitlines()]
ROUNDED_PROBLEMS = [parse_problem(line) for line in _ROUNDED_TEXT.strip().splitlines()]
PROBLEMS = [parse_problem(line) for line in _TEXT.strip().splitlines()] + QUANTISED_PROBLEMS + ROUNDED_PROBLEMS
PROBLEMS += lone_model([parse_problem(line) for line in _SPARSE_TEXT.strip().splitlines()])[1].network().distinct
OPERATOR_PROBLEMS = [parse_problem(line) for line in _EVERY_OPERATOR]


def inside_a_larger_buffer(layer, extra):
    """The layer with gaps after each row of its tensors, as when they are parts of a concat."""

    def widened(view):
        order = view.order
        if not order or view.size == 1:
            return view
        return replace(
            View.dense(view.buffer, view.shape, order, view.shape[order[-1]] + extra, view.dtype), offset=extra
        )

    weights = layer.problem.weights
    operands = tuple(view if i in weights else widened(view) for i, view in enumerate(layer.operands))
    return replace(layer, operands=operands, result=widened(layer.result))


def a_few(family, problems, most=12):
    """Of those that the family runs, at even steps: for a target that is slow to build for."""
    own = list(filter(family.runs, problems))
    return own[:: -(-len(own) // most) or 1]


def draw_cases(family, device, problems, per_problem, seed=0):
    """(layer, pick, launch): for each problem, configurations that use the most values not yet seen."""
    generator, seen, cases = random.Random(seed), set(), []
    for problem in (p for p in problems if family.runs(p) and bool(p.arithmetic) == bool(family.formats)):
        points = family.points(problem, device)
        assert len(points), f"{family} applies to {problem} but has no configuration for it"
        for _ in range(per_problem):
            drawn = [points.config(generator.randrange(len(points))) for _ in range(50)]
            config = max(drawn, key=lambda config: len(config.items() - seen))
            seen |= config.items()
            layer, style = lone_layer(problem), len(cases) % 5
            layer = isolated(inside_a_larger_buffer(layer, (3, 16)[style - 1]) if style in (1, 2) else layer)
            if getattr(device, "precision", "") == "fp16":  # most tensors are halves, and those at a plan's edges not
                plain = {layer.operands[index].buffer for index in problem.weights}
                buffers = [view.buffer for view in (*layer.operands, layer.result) if view.buffer not in plain]
                buffers *= not problem.structure  # a sparse operator is always at the edges
                halves = {buffer for buffer in buffers if generator.random() < 0.8}
                layer = layer.stored_as(FP16, halves, weights=True)
            pick = Pick.of(family, config)
            cases.append((layer, pick, pick.launch(layer, device, open_sizes=style == 3)))
    return cases


def failures(machine, cases, cache):
    engine = Builder(machine, cache).engine(launch.kernel for _, _, launch in cases)
    found = []
    for layer, pick, launch in cases:
        target = LocalTarget(engine, machine)
        harness = harness_for(target, layer, pick.backend)
        if failure := harness.verify(launch, pick.family.error_factor(pick.config)):
            found.append(f"{layer.problem} with {pick.family} {pick.config}: {failure}")
    return found


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)

plans:
  bands:
  - stem fp32 cpu/banded band=16 grain=1 lanes=8 mr=4 nv=2 threads=1
  - narrow fp32 cpu/depthwise grain=1 lanes=8 mr=4 split=pixels threads=1
  - stem fp32 cpu/banded band=8 grain=1 lanes=8 mr=5 nv=2 threads=1
  - narrow fp32 cpu/depthwise grain=1 lanes=8 mr=4 split=pixels threads=1
  - pooled fp32 cpu/pool grain=1 lanes=8 mr=2 split=pixels threads=1
  - left fp32 cpu/pointwise block_kib=64 grain=1 lanes=8 merge=1 mr=12 nv=1 order=channels prefetch=0 split=pixels
    threads=1
  - right fp32 cpu/pointwise block_kib=64 grain=1 lanes=8 merge=1 mr=12 nv=1 order=channels prefetch=0 split=pixels
    threads=1
  - mixed fp32 cpu/winograd ah=6 aw=8 grain=1 lanes=8 mr=6 nv=1 prefetch=0 split=pixels threads=1 tiles=2
  - seen fp32 cpu/reduce along=kept grain=1 lanes=8 threads=1
  - read fp32 cpu/reduce along=kept grain=1 lanes=8 threads=1
  - both fp32 cpu/elementwise along=result grain=1 lanes=8 threads=1
  - scores fp32 cpu/pointwise block_kib=64 grain=1 lanes=8 merge=1 mr=1 nv=1 order=channels prefetch=0 split=pixels
    threads=1
  bands and siblings:
  - stem fp32 cpu/banded band=16 grain=1 lanes=8 mr=4 nv=2 threads=2
  - narrow fp32 cpu/depthwise grain=1 lanes=8 mr=12 split=pixels threads=2
  - stem fp32 cpu/banded band=8 grain=1 lanes=8 mr=5 nv=2 threads=2
  - narrow fp32 cpu/depthwise grain=1 lanes=8 mr=12 split=pixels threads=1
  - pooled fp32 cpu/pool grain=1 lanes=8 mr=12 split=pixels threads=2
  - left_32 fp32 cpu/pointwise block_kib=64 grain=1 lanes=8 merge=1 mr=6 nv=2 order=channels prefetch=0 split=pixels
    threads=2
  - mixed fp32 cpu/winograd ah=4 aw=8 grain=1 lanes=8 mr=6 nv=1 prefetch=1 split=pixels threads=2 tiles=4
  - seen fp32 cpu/reduce along=kept grain=1 lanes=8 threads=1
  - read fp32 cpu/reduce along=kept grain=1 lanes=8 threads=1
  - both fp32 cpu/elementwise along=result grain=1 lanes=8 threads=1
  - scores fp32 cpu/pointwise block_kib=64 grain=1 lanes=8 merge=1 mr=1 nv=1 order=channels prefetch=0 split=pixels
    threads=1
  opencl:
  - stem fp32 opencl/direct group_columns=1 group_rows=16 input=buffer kv=1 lanes=16 math=single merge=1 mr=2 nv=2
    order=pixels split_k=1 stage=0 weights=panels
  - narrow fp32 opencl/depthwise group_columns=2 group_rows=16 input=buffer lanes=8 mr=8 order=channels
  - stem fp32 opencl/direct group_columns=1 group_rows=16 input=buffer kv=1 lanes=16 math=single merge=1 mr=2 nv=2
    order=pixels split_k=1 stage=0 weights=panels
  - narrow fp32 opencl/depthwise group_columns=2 group_rows=16 input=buffer lanes=8 mr=8 order=channels
  - pooled fp32 opencl/pool group_columns=2 group_rows=4 input=buffer lanes=8 mr=4 order=channels
  - left fp32 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8 nv=1
    order=channels split_k=1 stage=0 weights=panels
  - right fp32 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8
    nv=1 order=channels split_k=1 stage=0 weights=panels
  - mixed fp32 opencl/direct group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8 nv=1
    order=channels split_k=1 stage=0 weights=panels
  - seen fp32 opencl/reduce along=kept group_columns=1 group_rows=1 lanes=4 split_k=1
  - read fp32 opencl/reduce along=kept group_columns=1 group_rows=1 lanes=4 split_k=1
  - both fp32 opencl/elementwise along=result block=1 group_columns=1 group_rows=1 lanes=4
  - scores fp32 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=4 math=single merge=1 mr=1
    nv=1 order=channels split_k=1 stage=0 weights=panels
  fp16:
  - stem fp16 opencl/direct group_columns=1 group_rows=32 input=buffer kv=1 lanes=8 math=single merge=1 mr=2 nv=4
    order=pixels split_k=1 stage=0 weights=panels
  - narrow fp16 opencl/depthwise group_columns=4 group_rows=16 input=buffer lanes=8 mr=8 order=channels
  - pooled fp16 opencl/pool group_columns=2 group_rows=4 input=buffer lanes=8 mr=4 order=channels
  - left fp16 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8 nv=1
    order=channels split_k=1 stage=0 weights=panels
  - right fp16 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8
    nv=1 order=channels split_k=1 stage=0 weights=panels
  - mixed fp16 opencl/direct group_columns=1 group_rows=1 input=buffer kv=1 lanes=8 math=single merge=1 mr=8 nv=1
    order=channels split_k=1 stage=0 weights=panels
  - seen fp16 opencl/reduce along=kept group_columns=1 group_rows=1 lanes=4 split_k=1
  - read fp16 opencl/reduce along=kept group_columns=1 group_rows=1 lanes=4 split_k=1
  - both fp16 opencl/elementwise along=result block=1 group_columns=1 group_rows=1 lanes=4
  - scores fp16 opencl/pointwise group_columns=1 group_rows=1 input=buffer kv=1 lanes=4 math=single merge=1 mr=1
    nv=1 order=channels split_k=1 stage=0 weights=panels
operators:
  pinned:
    family: pointwise
    config:
      block_kib: 256
      grain: 1
      lanes: 8
      merge: 1
      mr: 3
      nv: 2
      order: pixels
      prefetch: 0
      split: pixels
      threads: 1
    pinned: true
  borrowed:
    origin: near-shape
    expected_loss: 0.11757142857142858
  own kernel:
    family: twice
    config:
      STEP: 2
    pinned: false
trials: 15
plans in a bundle: 5

POST /v1/choose: body{op! shape! attributes device threads placement precision resident} 200{backend family config
  time_ms origin expected_loss pinned device problem} 400{detail} 408{detail} 413{detail} 422{detail} 404{detail}
GET /healthz: 200{status version}
GET /v1/devices: 200{devices{[]{key name backend kind summary problems}}}
GET /v1/devices/{device}/bundle: path{device} header{if-none-match} 200 304 404{detail} 422{detail} 503{detail}
POST /v1/results: query{dry_run} body{devices{[]{device! description!{name! driver! date backend! kind! chip! instruction_set!
  l1_bytes! l2_bytes! threads! clusters! cores! target! vendor! version! compute_units! max_group! max_group_sizes!
  local_bytes! lanes! image_texels! half_math address! separate!}}} links{[]{date device! upload_ms! download_ms!
  upload_ms_per_mib! download_ms_per_mib! launch_ms! wait_ms!}} records{[]{device! cores! problem! date family!
  config! time_ms! spread source! place}} pins{[]{device! cores! problem! date family! config!}} losses{[]{device!
  cores! problem! origin! loss!}} graphs{[]{model! lines!}} plans{[]{model! machine! threads! placement! date layers!{[]{family!
  config! source!}} declined! cores! flush_period! in_fp32}} jobs{[]{model! machine! threads! placement! date name!
  spent_seconds! finished_budget! sources! request! report! interval_ms! history!}}} 200{changed} 400{detail} 408{detail}
  413{detail} 422{detail} 401{detail} 403{detail} 503{detail}
POST /v1/misses: body{misses!{[]{problem! device cores calls reason}} devices{[]{device! description!{name! driver!
  date backend! kind! chip! instruction_set! l1_bytes! l2_bytes! threads! clusters! cores! target! vendor! version!
  compute_units! max_group! max_group_sizes! local_bytes! lanes! image_texels! half_math address! separate!}}}}
  200{queued} 400{detail} 408{detail} 413{detail} 422{detail} 404{detail} 401{detail} 403{detail} 503{detail}
GET /v1/misses: query{device} 200{misses{[]{device cores problem name calls reason}}} 422{detail} 503{detail}
DELETE /v1/misses: query{device problem} 200{removed} 400{detail} 408{detail} 413{detail} 422{detail} 401{detail}
  403{detail} 503{detail}
GET /: '200'

-- wrk script. Asks once a millisecond, and reports the slowest answer.

function delay()
  return 1
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"slowest":%d,"errors":%d}', latency.max,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end

# Takes what is private out of a list of Rust items, so that a change to it changes no line.
# The list is given twice: the first reading finds the public modules.

NR == FNR {
  if ($1 == "pub" && $2 == "mod") is_public[$3 "::"] = 1
  next
}

# Users cannot tell a tuple struct whose fields are all private from any other struct.
/^(#\[[^]]*\] )*pub struct / { sub(/\(_(, _)*\)/, "") }

# An item in a private module, such as the seal of a trait, keeps only its name.
{
  done = ""
  while (match($0, /(fastbox|xpmem_sys)::([a-z_0-9]+::)+/)) {
    module = substr($0, RSTART, RLENGTH)
    done = done substr($0, 1, RSTART - 1) (module in is_public ? module : "")
    $0 = substr($0, RSTART + RLENGTH)
  }
  print done $0
}

# Writes test_nulls from the header, so that no function is left out: each is called with zeroes
# for all its arguments, and again with room for its results, so that only its inputs are null.
BEGIN { RS = ";"; print "#include \"check.h\"\nvoid test_nulls(void) {\nuint64_t room[16];" }

function call(with_room,    i, list, argument) {
    for (i = 1; i <= count; i++) {
        argument = "0"
        if (match(arguments[i], /struct fastbox_(op|sym) [a-z]/))
            argument = "(" substr(arguments[i], RSTART, RLENGTH - 2) "){0}"
        else if (with_room && i > 1 && arguments[i] ~ /\*/ && arguments[i] !~ /const/)
            argument = "(void *)room"
        list = list (i > 1 ? ", " : "") argument
    }
    if (name ~ /_free$/) print "OK(" name "(" list "));"
    else print "FAILS(" name "(" list "), FASTBOX_INVALID_INPUT, \"null\");"
    calls++
}

match($0, /enum fastbox_status fastbox_[a-z0-9_]+\(/) {
    name = substr($0, RSTART + 20, RLENGTH - 21)
    count = split(substr($0, RSTART + RLENGTH), arguments, ",")
    call(0)
    # A call that needs nothing but a config would work, and those with an op check that first.
    if (arguments[1] !~ /fastbox_config/ && $0 !~ /fastbox_op |_comparison |_from_socket\(/) call(1)
}

END { print "CHECK(" calls + 0 " > 100);\n}" }

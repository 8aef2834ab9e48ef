"""Serves a planted sampler over the line protocol: line_program.py CLASS [REQUEST IT LACKS]..."""

import sys

import planted

sampler, lacking = getattr(planted, sys.argv[1])(), sys.argv[2:]


def events(words):
    return [
        (tuple(words[i : i + sampler.order - 1]), words[i + sampler.order - 1])
        for i in range(0, len(words), sampler.order)
    ]


def answer(request, numbers):
    match request:
        case _ if request in lacking:
            return ["unsupported"]
        case "describe":
            return [
                sampler.order,
                sampler.vocabulary,
                "prior",
                *sampler.prior.discount,
                *sampler.prior.strength,
            ]
        case "sweep":
            return [f"{value:g}" for values in sampler.sweep() for value in values]
        case "seating":
            dishes = sampler.seating().items()
            return [
                field for (context, word), pair in dishes for field in (len(context), *context, word, *pair)
            ]
        case "prob":
            return [f"{sampler.prob(*events(numbers)[0]):g}"]
        case "start":
            sampler.start(events(numbers[1:]), numbers[0])
        case "clear":
            sampler.clear()
        case "add":
            sampler.add(*events(numbers)[0])
    return ["ok"]


for line in sys.stdin:
    request, *numbers = line.split()
    sys.stdout.write(" ".join(map(str, answer(request, [int(number) for number in numbers]))) + "\n")
    sys.stdout.flush()

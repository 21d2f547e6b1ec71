description: Find the bugs in an area, mend each in a worktree of its own, and merge what passes.
inputs:
  area:
steps:
  review:
    type: Explore
    prompt: |
      Review {area} for bugs: code that gives a wrong result, loses data or crashes.
      Leave out matters of style, and anything that you could not confirm in the code.
      List the most serious first. If there are none, give an empty list.
    outputSchema:
      type: array
      maxItems: 20
      items:
        type: object
        required: [file, problem]
        properties:
          file: {type: string}
          problem: {type: string, description: What goes wrong and with which input}
  fix:
    each: review
    description: Mend a bug in {item.file}
    prompt: |
      A review found this in {item.file}:

      {item.problem}

      Confirm it, mend it, and add a test that fails without your change. Others are mending the
      review's other findings, so change nothing else. If it is no bug, change nothing and say why.
    merge: true
    fix: true

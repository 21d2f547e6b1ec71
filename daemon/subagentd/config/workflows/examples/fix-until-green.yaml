description: Work until the project's check passes, and then merge.
inputs:
  hint: none
steps:
  fix:
    description: Make the check pass
    prompt: |
      This project's check fails. It runs each time that you say you are done, and you get its
      output. Find the cause of each failure and mend that. Do not delete, skip or weaken a test.

      A hint from the person who asked: {hint}
    projectCheck: true
    checkAttempts: 10
    merge: true
    fix: true

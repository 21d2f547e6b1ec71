-- What :Subagent does. Each verb runs as a task, and gets { text, options, selection, agent, cwd, rows }.

local approval = require("subagent.approval")
local daemon = require("subagent.daemon")
local follow = require("subagent.follow")
local patch = require("subagent.patch")
local task = require("subagent.task")
local text = require("subagent.text")
local ui = require("subagent.ui")
local watch = require("subagent.watch")

local ENDED = { "completed", "steered", "aborted", "stopped", "error", "interrupted" }

local M = {}

-- A task that the user cancels is never resumed, and so just ends.
local function answer(ask)
  return task.await(function(done)
    ask(function(value)
      if value and value ~= "" then
        done(value)
      end
    end)
  end)
end

local function choose(items, prompt, format)
  return answer(function(done)
    vim.ui.select(items, { prompt = prompt, format_item = format, kind = "subagent" }, done)
  end)
end

local function confirm(question, verb)
  answer(function(done)
    vim.ui.select({ "Cancel", verb }, { prompt = question, kind = "subagent" }, function(choice)
      done(choice == verb or nil)
    end)
  end)
  vim.cmd.redraw() -- else the next message would prompt
end

local function message(request, prompt)
  local typed = request.text ~= "" and request.text or answer(function(done)
    vim.ui.input({ prompt = prompt }, done)
  end)
  return text.utf8(typed .. (request.selection and "\n\n" .. request.selection or "")), typed
end

local function pick(request, verb, statuses)
  local agents = daemon.call("agents.list", { cwd = request.cwd, status = statuses, limit = 1000 }).agents
  if #agents == 0 then
    task.fail(("This project has no agent to %s."):format(verb))
  end
  return choose(agents, ("Agent to %s: "):format(verb), text.summary)
end

local function target(request, verb, statuses)
  if request.agent then
    return daemon.call("agents.get", { id = request.agent, cwd = request.cwd })
  end
  return pick(request, verb, statuses)
end

local function show(record)
  watch.adopt(record.id)
  follow(record)
end

local function choose_type(cwd)
  local types = vim.tbl_filter(function(kind)
    return kind.enabled
  end, daemon.call("types.list", { cwd = cwd }).types)
  return choose(types, "Agent type: ", function(kind)
    return text.line(kind.name .. ": " .. kind.description, 100)
  end).name
end

function M.run(request)
  local options = request.options
  local kind = options.type == true and choose_type(request.cwd) or options.type
  local prompt, typed = message(request, "Task: ")
  local record = daemon.start_run("agents.spawn", {
    prompt = prompt,
    description = request.selection and text.line(typed, 60),
    cwd = request.cwd,
    type = kind,
    isolation = options.worktree and "worktree",
    merge = options.merge,
    fix = options.fix,
  })
  if options.quiet then
    watch.adopt(record.id)
  else
    show(record)
  end
end

function M.pick(request)
  show(pick(request, "follow"))
end

function M.inbox(request)
  local items = daemon.call("inbox.list", { cwd = request.cwd, limit = 1000 }).items
  if #items == 0 then
    return ui.notify("Nothing in this project needs you.")
  end
  local item = choose(items, "Needs you: ", text.inbox_item)
  if item.subject ~= "agent" or item.kind == "key" then
    return ui.notify("Run: " .. text.line(item.command))
  end
  local verb = item.kind == "approval" and M.approve or M.follow
  verb({ agent = item.id, cwd = request.cwd })
end

function M.follow(request)
  show(target(request, "follow"))
end

function M.steer(request)
  local record = target(request, "steer", watch.ACTIVE)
  local prompt = record.question and text.line(record.question.text) .. " " or "Steer: "
  daemon.call("agents.steer", { id = record.id, message = (message(request, prompt)) })
  ui.notify(("Sent to “%s”."):format(text.title(record)))
end

function M.stop(request)
  daemon.call("agents.abort", { id = target(request, "stop", watch.ACTIVE).id })
end

function M.resume(request)
  local id = target(request, "resume", ENDED).id
  local record = daemon.start_run("agents.resume", { id = id, prompt = (message(request, "Next: ")) })
  if vim.b.subagent_id ~= id then
    show(record)
  end
end

function M.approve(request)
  local open = daemon.call("approvals.list", { id = request.agent, cwd = request.cwd }).approvals
  if #open == 0 then
    task.fail("Nothing is waiting for approval.")
  end
  approval(#open == 1 and open[1] or choose(open, "Approval to look at: ", function(asked)
    return asked.agentId:sub(1, 6) .. " " .. text.line(asked.command, 100)
  end))
end

function M.diff(request)
  local record = target(request, "compare")
  local diff = daemon.call("agents.diff", { id = record.id })
  if diff.patch == "" then
    return ui.notify(("“%s” has changed nothing."):format(text.title(record)))
  end
  local stat, cut = diff.diffstat, diff.truncated and "only the start · " or ""
  ui.open({
    name = record.id .. "/diff",
    agent = record.id,
    title = ("%s+%d -%d · %s"):format(cut, stat.insertions, stat.deletions, text.title(record)),
    lines = vim.split(diff.patch, "\n", { plain = true, trimempty = true }),
    filetype = "diff",
    keys = ui.verb_keys({ gc = "comment", gS = "send", gm = "merge", gu = "undo", gD = "discard" }),
  })
end

-- In a diff it is the cursor's line or the range, and in a file the range.
local function commented_place(request)
  local name, first, last = vim.api.nvim_buf_get_name(0), request.rows.first, request.rows.last
  if name:match("^subagent://.*/diff$") then
    return patch.place(vim.api.nvim_buf_get_lines(0, 0, last, true), first, last)
  end
  if request.selection and vim.bo.buftype == "" then
    return { path = name, line = first, endLine = last, lineText = text.utf8(vim.fn.getline(first)) }
  end
end

function M.comment(request)
  local place = commented_place(request) or {}
  local id = target(request, "comment on").id
  local subject = place.line and ("%s:%d"):format(place.path, place.line)
    or place.removed and "a line removed from " .. place.path
    or "the work as a whole"
  local typed = message({ text = request.text }, ("Comment on %s: "):format(text.line(subject)))
  local comment = place.removed and { text = ("About %s:\n> %s\n%s"):format(subject, place.removed, typed) }
    or vim.tbl_extend("error", place, { text = typed })
  local added = daemon.call("comments.add", vim.tbl_extend("error", comment, { id = id }))
  local noted = added.path and ("%s:%d: %s"):format(added.path, added.line, added.quote) or subject .. "."
  ui.notify(ui.fit_to_width("Noted on %s", noted))
end

function M.send(request)
  local record = target(request, "send comments to")
  local sent = daemon.start_run("comments.send", { id = record.id })
  watch.adopt(record.id)
  ui.notify(("Sent %s to “%s”."):format(text.count(sent.count, "comment"), text.title(record)))
end

-- Work that stayed out of a pull request or another branch is first offered to go there again.
local function ways_to_merge(record, squash)
  local function way(order)
    local verb = order.pr and "Open a pull request" or order.squash and "Squash" or "Merge"
    return { label = ("%s into %s"):format(verb, text.line(order.into or "the checkout")), order = order }
  end
  local state = record.landing and record.landing.state
  local last = (state == "unmerged" or state == "conflict") and record.landing or {}
  local asked_for = last.askedFor or {}
  local ways = { way({ squash = squash }) }
  if last.into or #asked_for > 0 then
    local pr, was_squash = vim.list_contains(asked_for, "pr"), vim.list_contains(asked_for, "squash")
    table.insert(ways, 1, way({ into = last.into, pr = pr, squash = squash or was_squash }))
  end
  return ways
end

function M.merge(request)
  local record, options = target(request, "merge", ENDED), request.options
  local title = text.title(record)
  if options.cancel then
    daemon.call("merges.cancel", { id = record.id })
    return ui.notify(("“%s” has left the merge queue."):format(title))
  end
  local ways = { { label = "Cancel" }, unpack(ways_to_merge(record, options.squash)) }
  local way = choose(ways, ("Check the work of “%s”, and: "):format(title), function(each)
    return each.label
  end)
  if not way.order then
    return
  end
  vim.cmd.redraw() -- else the next message would prompt
  ui.notify(("Merging “%s”…"):format(title))
  local order = { ids = { record.id }, fix = options.fix, env = daemon.environment() }
  local result = daemon.call("merges.add", vim.tbl_extend("error", order, way.order)).results[1]
  local merged, why = result.merged, result.stayedOut
  if merged then
    vim.cmd.checktime()
    local where = merged.url and "in " .. merged.url or "on " .. merged.into
    local said = ("“%s” is %s. %s"):format(title, where, table.concat(merged.notes or {}, " "))
    return ui.notify(ui.fit_to_width("%s", said))
  end
  local lines = text.lines(why.message .. "\n" .. (why.output or ""))
  vim.fn.setqflist({}, " ", { title = title, lines = lines, efm = "%m" })
  ui.notify(ui.fit_to_width("“%s” stayed out. :copen says why.", title), "WARN")
end

function M.undo(request)
  local record = target(request, "undo", ENDED)
  local where = record.worktree and "on its branch" or "to your files"
  confirm(("Undo the changes of “%s” %s? "):format(text.title(record), where), "Undo")
  local undone = daemon.call("agents.undo", { id = record.id })
  vim.cmd.checktime()
  local form = undone.redone and "Took back the last undo, in %s." or "Undid %s. A second undo takes that back."
  ui.notify(undone.count > 0 and form:format(text.count(undone.count, "file")) or "Nothing to undo.")
  if #undone.leftOut > 0 then
    ui.notify("No checkpoint has " .. text.line(table.concat(undone.leftOut, ", ")), "WARN")
  end
end

function M.discard(request)
  local record = target(request, "discard", ENDED)
  local unmerged = record.worktree ~= nil and not text.has_landed(record)
  local loss = unmerged and "Its unmerged work is deleted."
    or record.worktree and "What has landed stays."
    or "Its changes to your files stay, and can no longer be undone."
  confirm(("Discard “%s”? %s "):format(text.title(record), loss), "Discard")
  local gone = daemon.call("agents.remove", { id = record.id, force = unmerged })
  local branch = gone.commit and (" Its branch was at %s."):format(gone.commit:sub(1, 12)) or ""
  ui.notify(("Removed “%s”.%s"):format(text.title(record), branch))
end

return M

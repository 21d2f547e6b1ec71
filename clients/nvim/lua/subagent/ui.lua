-- Notices and read-only windows.

local text = require("subagent.text")

local M = { PREFIX = "subagent: " }

function M.notify(message, level)
  vim.notify(M.PREFIX .. message, vim.log.levels[level or "INFO"])
end

-- A notice that overflows the command line would hold the editor at a hit-enter prompt.
function M.fit_to_width(form, detail)
  local room = vim.v.echospace - vim.fn.strdisplaywidth(M.PREFIX .. form)
  return form:format(text.line(detail, math.max(room, 10)))
end

--- Changes a buffer that the user cannot. A cursor on its last line stays on the last line.
function M.edit(buffer, change)
  local last = vim.api.nvim_buf_line_count(buffer)
  local following = vim.tbl_filter(function(window)
    return vim.api.nvim_win_get_cursor(window)[1] == last
  end, vim.fn.win_findbuf(buffer))
  vim.bo[buffer].modifiable = true
  change()
  vim.bo[buffer].modifiable = false
  for _, window in ipairs(following) do
    vim.api.nvim_win_call(window, function()
      vim.fn.cursor(vim.fn.line("$"), vim.fn.col({ vim.fn.line("$"), "$" }))
    end)
  end
end

--- Mappings for `open`, from each key's verb.
function M.verb_keys(verbs)
  return vim.tbl_map(function(verb)
    return ("<Cmd>Subagent %s<CR>"):format(verb)
  end, verbs)
end

--- Opens a split on a new scratch buffer, in place of any of that name, and returns the buffer.
--- @param view { name: string, agent: string, title: string, lines: string[], filetype: string, keys?: table }
function M.open(view)
  local name = "subagent://" .. view.name
  if vim.fn.bufexists(name) == 1 then
    vim.api.nvim_buf_delete(vim.fn.bufadd(name), { force = true })
  end
  local buffer = vim.api.nvim_create_buf(false, true)
  for option, value in pairs({ modeline = false, bufhidden = "wipe", undolevels = -1 }) do
    vim.bo[buffer][option] = value
  end
  vim.api.nvim_buf_set_name(buffer, name)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, view.lines)
  vim.bo[buffer].modifiable = false
  vim.b[buffer].subagent_id, vim.b[buffer].subagent_title = view.agent, view.title
  local window = vim.api.nvim_open_win(buffer, true, { split = "below", win = -1 })
  -- What %{} yields is shown as it is, so a title cannot become a statusline expression.
  local options = { winbar = "%{b:subagent_title}%<", wrap = true, smoothscroll = true, foldenable = false }
  for option, value in pairs(options) do
    vim.wo[window][0][option] = value
  end
  for key, action in pairs(vim.tbl_extend("error", { q = "<Cmd>bwipeout<CR>" }, view.keys or {})) do
    vim.keymap.set("n", key, action, { buffer = buffer, nowait = true })
  end
  vim.bo[buffer].filetype = view.filetype
  return buffer
end

return M

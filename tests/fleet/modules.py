"""Real modules, as HLO text."""

ENDLESS = b"""HloModule endless
always {
  state = f32[] parameter(0)
  wave = f32[] sine(state)
  two = f32[] constant(2)
  ROOT yes = pred[] compare(wave, two), direction=LT
}
step {
  state = f32[] parameter(0)
  ROOT next = f32[] sine(state)
}
ENTRY main {
  start = f32[] parameter(0)
  ROOT end = f32[] while(start), condition=always, body=step
}
"""


def softmax(rows, scale=2, name="softmax"):
    """softmax(scale * x) over rows of 256."""
    matrix, vector = f"f32[{rows},256]", f"f32[{rows}]"
    return f"""HloModule {name}
larger {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] maximum(a, b)
}}
plus {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}}
ENTRY main {{
  {name}_input = {matrix} parameter(0)
  scale = f32[] constant({scale})
  scales = {matrix} broadcast(scale), dimensions={{}}
  x = {matrix} multiply({name}_input, scales)
  lowest = f32[] constant(-inf)
  top = {vector} reduce(x, lowest), dimensions={{1}}, to_apply=larger
  tops = {matrix} broadcast(top), dimensions={{0}}
  shifted = {matrix} subtract(x, tops)
  weights = {matrix} exponential(shifted)
  zero = f32[] constant(0)
  total = {vector} reduce(weights, zero), dimensions={{1}}, to_apply=plus
  totals = {matrix} broadcast(total), dimensions={{0}}
  ROOT result = {matrix} divide(weights, totals)
}}
""".encode()

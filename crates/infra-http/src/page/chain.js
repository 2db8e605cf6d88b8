
// The picture of the newest blocks.

const STEP = 58, SIZE = 38, CHAIN_Y = 28, ORPHAN_Y = 100;

/** @type {(svg: Element, network: Json, blocks: Json[], reorgs: Json[]) => void} */
function drawChain(svg, network, blocks, reorgs) {
  if (!blocks.length) return patch(svg);
  const first = blocks.at(-1).block_number, middle = SIZE / 2;
  const x = (number) => 16 + (number - first) * STEP;
  const box = (number, y, label, title) => [
    make("rect", { x: x(number), y, width: SIZE, height: SIZE, rx: 8 }, make("title", {}, title)),
    make("text", { x: x(number) + middle, y: y + middle + 4, "pointer-events": "none" }, label),
  ];
  const link = (number, from, to) => {
    const [left, right] = [x(number - 1) + SIZE, x(number)];
    return make("path", { d: `M${left} ${from + middle}C${right} ${from + middle} ${left} ${to + middle} ${right} ${to + middle}` });
  };
  const label = (number) => (number < 10000 ? `${number}` : `…${String(number).slice(-3)}`);

  const orphans = reorgs.toReversed().flatMap((reorg) =>
    reorg.orphaned_block_hashes.map((hash, at) => [reorg.fork_block + 1 + at, hash, at]).filter(([number]) => number >= first && x(number) + SIZE <= svg.clientWidth)
      .map(([number, hash, at]) =>
        make("g", { class: "orphan" }, link(number, at ? ORPHAN_Y : CHAIN_Y, ORPHAN_Y),
          ...box(number, ORPHAN_Y, label(number), `Orphaned in epoch ${reorg.epoch}: ${hash}`))));
  const chain = blocks.map(({ block_number: number, block_hash, transaction_count, finalized }) =>
    make("g", { class: finalized ? "good" : "pending" }, link(number, CHAIN_Y, CHAIN_Y),
      ...box(number, CHAIN_Y, label(number), `Block ${count(number)}, ${some(transaction_count, "transaction")}: ${block_hash}`)));
  const edge = Math.max(2, x((network.finalized_block ?? -1) + 1) - (STEP - SIZE) / 2);
  const words = network.finalized_block === null ? "nothing is final yet" : `← final up to ${count(network.finalized_block)}`;
  const finality = make("g", { class: "finality good" }, make("path", { d: `M${edge} 4V146` }),
    make("text", { x: Math.min(edge + 6, svg.clientWidth - 7 * words.length), y: 15 }, words));
  update(svg, ...orphans, ...chain, finality);
}

"""GraphML, GEXF, GML and Pajek, as their specifications allow and as Gephi and igraph write them."""

import gzip

import networkx
import numpy as np
import pytest

from gnnops.data import load
from tests.data.helpers import edges, ids, labels_by_id, noted, refusal, write

# Each file has the nodes a, b, c and d, of which d has no edge. The edge a→b repeats, and b→c has no direction.
WEIGHTED = [("a", "b", 1), ("a", "b", 2.5), ("b", "c", 1e-5), ("c", "b", 1e-5)]
SIZES = [7, 1e-7, 7, 3]

GRAPHML = """<?xml version="1.0" encoding="UTF-8"?>
<graphml {namespace}>
  <key id="k0" for="node" attr.name="size" attr.type="{kind}"><default>7</default></key>
  <key id="k1" for="edge" attr.name="weight" attr.type="{kind}"><default>1</default></key>
  <key id="team"><default>red</default></key>
  <graph edgedefault="directed">
    <node id="a"/>
    <node id="b"><data key="k0">1e-07</data><data key="team">blue</data>
      <graph edgedefault="undirected"><node id="c"/>
        <edge source="b" target="c"><data key="k1">1e-5</data></edge></graph>
    </node>
    <edge source="a" target="b"/>
    <edge source="a" target="b" directed="true"><data key="k1">2.5</data></edge>
    <node id="d"><data key="k0"> 3 </data></node>
  </graph>
</graphml>"""
GEXF = """
<gexf {namespace}><graph {graph}>
  <attributes class="node" mode="dynamic">
    <attribute id="0" title="size" type="double"><default>7</default></attribute>
    <attribute id="1" title="team" type="liststring"><default>red</default></attribute>
  </attributes>
  <attributes class="edge"><attribute id="0" title="weight" type="float"/></attributes>
  <nodes>
    <node id="a" label="Ann" start="2009-03-01T10:00:00"><spells><spell start="2009-03-01"/></spells></node>
    <node id="b" label="Bob"><attvalues><attvalue {key}="0" value="1e-7"/><attvalue {key}="1" value="blue"/></attvalues>
      <nodes><node id="c" label="Cy"/></nodes></node>
    <node id="d" label="Di"><attvalues>
      <attvalue {key}="0" value="9" start="1.5" end="2"/><attvalue {key}="0" value="3" start="2"/></attvalues></node>
  </nodes>
  <edges>
    <edge id="0" source="a" target="b" type="{directed}" start="2009-03-01"/>
    <edge id="0" source="a" target="b" type="{directed}" weight="2.5"/>
    <edge source="b" target="c"><attvalues><attvalue {key}="0" value="0.00001"/></attvalues></edge>
  </edges>
</graph></gexf>"""
GML = """Creator "a [program]" Version 1
graph
[ directed 1  # a remark
  node [ id 0 label "a" size 7 team "red" graphics [ x 1.0 fill "#999999" ] ]
  node [ id 1 label "b" size 1e-07 team "bl&#117;e" ]
  node[id -2 label "c" size 7.0 team "red"]
  node [ id 3 label "d" size +3 team "red" ]
  edge [ source 0 target 1 ]
  edge [ source 0 target 1 {weight} 2.5 label "two
lines" ]
  edge [ source 1 target -2 {weight} 1.0E-5 directed 0 ]
]"""
PAJEK = """% a remark
*Network four
*Vertices 4
  1 "a"
  2 b ellipse ic Red
  3 "&#99;"
  4 "d"
*Arcs
1 2 c Blue
1 2 2.5 c Blue
*EDGES
2 3 1e-05

*Vector size
*Vertices 4
7
1e-7
7
3
*Partition team
*Vertices 4
red
blue
red
red
"""
FILES = {
    "igraph.graphml": GRAPHML.format(namespace='xmlns="http://graphml.graphdrawing.org/xmlns"', kind="double"),
    "any types.graphml": GRAPHML.format(namespace="", kind="vector_float"),
    "graphml.gml": GRAPHML.format(namespace="", kind="int"),
    "1.0.gexf": GEXF.format(namespace='xmlns="http://www.gephi.org/gexf"', graph="", key="id", directed="dir"),
    "bare.gexf": GEXF.format(namespace="", graph='defaultedgetype="mutual"', key="for", directed="directed"),
    "times.gexf": GEXF.format(
        namespace='xmlns="http://gexf.net/1.3"',
        graph='mode="dynamic" timeformat="dateTime"',
        key="for",
        directed="directed",
    ),
    "igraph.gml": GML.format(weight="weight"),
    "gephi.gml": GML.format(weight="value"),
    "g.paj": PAJEK,
    "mac.net": PAJEK.replace("\n", "\r"),
    "pajek.txt": PAJEK.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_what_the_formats_allow(name, tmp_path):
    path = write(tmp_path, name, FILES[name])
    data = load(path, features=path, labels=path)
    assert edges(data) == [edge[:2] for edge in WEIGHTED]
    np.testing.assert_allclose(data.weight, [edge[2] for edge in WEIGHTED])
    assert labels_by_id(data) == {"a": "red", "b": "blue", "c": "red", "d": "red"}
    assert data.feature_names == ("size",)
    np.testing.assert_allclose(data.features[:, 0], SIZES)
    assert noted(data, "change over time") == name.endswith("gexf")


def test_igraphs_compressed_graphml(tmp_path):
    path = write(tmp_path, "g.graphmlz", gzip.compress(FILES["igraph.graphml"].encode()))
    assert edges(load(path)) == [edge[:2] for edge in WEIGHTED]


def test_a_pajek_file_that_networkx_wrote(tmp_path):
    graph = networkx.les_miserables_graph()
    networkx.write_pajek(graph, tmp_path / "g.net")
    data = load(tmp_path / "g.net")
    assert dict(zip(edges(data), data.weight)) == networkx.get_edge_attributes(graph.to_directed(), "weight")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*Vertices 4\n*Arcs\n1 2\n1 3\n3 1\n", [(1, 2), (1, 3), (3, 1)]),
        ("*vertices 4\n*arcslist\n1 2 3\n2\n3 1\n", [(1, 2), (1, 3), (3, 1)]),
        ("*Vertices 4\n*Matrix\n0 1 1 0\n0 0 0 0\n1 0 0.0 0\n0 0 0 0\n", [(1, 2), (1, 3), (3, 1)]),
        ('*Vertices 4\n1 "same"\n2 "same"\n*Arcs\n*Edgeslist\n1 2 3\n', [(1, 2), (1, 3), (2, 1), (3, 1)]),
    ],
)
def test_pajeks_sections(text, expected, tmp_path):
    data = load(write(tmp_path, "g.net", text))
    assert (edges(data), ids(data)) == (expected, [1, 2, 3, 4])


@pytest.mark.parametrize("links", ["*Edges\n1 3\n3 2\n", "*Matrix\n1 0\n1 0\n"])
def test_pajeks_two_kinds_of_vertex(links, tmp_path):
    data = load(write(tmp_path, "g.net", f'*Vertices 4 2\n1 "u v"\n2 "w"\n3 "i"\n4 "j"\n{links}'), undirected=False)
    assert (ids(data), data.num_left, edges(data)) == (["u v", "w", "i", "j"], 2, [("u v", "i"), ("w", "i")])


def test_pajeks_two_kinds_are_one_where_an_arc_runs_back(tmp_path):
    data = load(write(tmp_path, "g.net", "*Vertices 3 1\n*Arcs\n1 2\n3 1\n"))
    assert (edges(data), data.num_left) == ([(1, 2), (3, 1)], None)
    assert noted(data, "one kind")


def test_pajeks_times_are_no_weights(tmp_path):
    data = load(write(tmp_path, "g.net", "*Vertices 3\n*Arcs\n1 2 5 [1-3]\n2 3 [4]\n"))
    assert data.weight.tolist() == [5, 1]


def test_a_file_named_net_is_told_by_its_contents(tmp_path):
    assert edges(load(write(tmp_path, "g.net", "1 2\n2 3\n"))) == [(1, 2), (2, 3)]
    text = "% a long remark\n" * 100 + "*Vertices 3\n*Arcs\n1 2\n"
    assert ids(load(write(tmp_path, "g.net", text.encode("utf-16")))) == [1, 2, 3]


GEPHI = {
    "g.graphml": """<graphml><key attr.name="label" for="node" id="label"/><key attr.name="team" for="node" id="team"/>
<key attr.name="weight" for="edge" id="weight"/><graph edgedefault="directed">
<node id="Ann Lee"><data key="label">Ann</data><data key="team">red</data></node>
<node id="Jose\u0301"><data key="label">Jo</data><data key="team">blue</data></node>
<edge source="Ann Lee" target="Jose\u0301" type="undirected"><data key="weight">3.0</data></edge></graph></graphml>""",
    "g.gexf": """<gexf><graph><attributes class="node"><attribute id="team" title="team"/></attributes>
<attributes class="edge" mode="dynamic"><attribute id="weight" title="Weight"/></attributes><nodes>
<node id="Ann Lee" label="Ann"><attvalues><attvalue for="team" value="red"/></attvalues></node>
<node id="Jose\u0301" label="Jo"><attvalues><attvalue for="team" value="blue"/></attvalues></node></nodes><edges>
<edge source="Ann Lee" target="Jose\u0301" weight="1.0"><attvalues><attvalue for="weight" value="3.0" start="1"/>
</attvalues></edge></edges></graph></gexf>""",
    "g.gml": 'graph\n[\n  Creator "Gephi"\n  node\n  [\n    id Ann Lee\n    team "red"\n  ]\n'
    '  node\n  [\n    id Jose\u0301\n    team "blue"\n  ]\n'
    "  edge\n  [\n    id 0\n    source Ann Lee\n    target Jose\u0301\n    value 3.0\n  ]\n]\n",
}


@pytest.mark.parametrize("name", GEPHI)
def test_gephis_captions_directions_weights_and_ids(name, tmp_path):
    path = write(tmp_path, name, GEPHI[name])
    data = load(path, labels=path)
    assert (edges(data), data.weight.tolist()) == ([("Ann Lee", "Jos\u00e9"), ("Jos\u00e9", "Ann Lee")], [3, 3])
    assert labels_by_id(data) == {"Ann Lee": "red", "Jos\u00e9": "blue"}


def test_gephis_tables_with_their_empty_columns(tmp_path):
    graph = write(tmp_path, "e.csv", "Source,Target,Type,Id,Label,timeset,Weight\n0,1,Directed,0,,,2\n")
    data = load(graph, features=write(tmp_path, "n.csv", "Id,Label,timeset,degree\n0,Ann,,1\n1,Bob,,2\n"))
    assert (data.feature_names, data.features.tolist(), data.weight.tolist()) == (("degree",), [[1], [2]], [2])
    assert noted(data, "'timeset'")


def test_an_absent_weight_is_1_under_any_name(tmp_path):
    text = "graph [ directed 1 node [ id 0 ] edge [ source 0 target 0 Weight 4 ] edge [ source 0 target 0 ] ]"
    assert load(write(tmp_path, "g.gml", text)).weight.tolist() == [4, 1]


def test_only_whole_entities_are_spelt_out(tmp_path):
    text = 'graph [ node [ id 0 label "?a&copy=2" ] node [ id 1 label "R&amp;D" ] edge [ source 0 target 1 ] ]'
    assert ids(load(write(tmp_path, "g.gml", text))) == ["?a&copy=2", "R&D"]


def test_pajeks_relations(tmp_path):
    data = load(write(tmp_path, "g.net", '*Vertices 2\n*Arcs :1 "likes"\n1 2\n*Arcs :2 "knows"\n2 1\n'))
    assert (data.type_names, data.edge_type.tolist()) == (("knows", "likes"), [1, 0])


def test_a_listed_node_may_be_a_word_among_numbers(tmp_path):
    text = (
        'graph [ node [ id 1 label "1" ] node [ id 2 label "2" ] node [ id 3 label "hub" ] edge [ source 1 target 2 ] ]'
    )
    assert ids(load(write(tmp_path, "g.gml", text))) == ["1", "2", "hub"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.net", "*Vertices 2\n*Arcs\n1 3\n", "line 3: .* from 1 to 2"),
        ("g.net", "*Vertices 2\n*Arcs\n1\n", "line 3: .* a field is missing"),
        ("g.net", "*Vertices 2\n*Arcs\n1 2\n*Network b\n*Vertices 2\n", "line 5: .* a second"),
        ("g.net", "*Vertices 2\n*Arcs\n1 2\n*Arks\n2 1\n", "line 4: .* no section"),
        ("g.net", "*Vertices 2000000000\n*Arcs\n1 2\n", "past the limit"),
        ("g.net", "1 2\n*Vertices 2\n", r"line 1: .* \*Vertices"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "node '2', which is not listed"),
        ("g.gml", "graph [ node [ id 1 ] node [ id 1 ] ]", "the same id"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 ] ]", "lacks its 'target'"),
        ("g.gml", "graph [\n node [ id ] ]", "on line 2"),
        ("g.gml", "graph [ node [ id 1 ]", "before its brackets close"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", "one graph, found 2"),
        ("g.graphml", "<graphml><graph><hyperedge/></graph></graphml>", "hyperedges"),
        ("g.gexf", "<gexf><graph>\n<nodes></graph></gexf>", "line 2"),
    ],
)
def test_broken_files(name, text, cause, tmp_path):
    refusal(cause, write(tmp_path, name, text))


IGRAPH = {
    "g.graphml": '<graphml><key id="v_name" for="node" attr.name="name"/><graph edgedefault="directed">'
    + "".join(f'<node id="n{n}"><data key="v_name">{name}</data></node>' for n, name in enumerate([2, 0, 1]))
    + '<edge source="n0" target="n1"/></graph></graphml>',
    "g.gml": "graph [ directed 1 "
    + "".join(f'node [ id {n} name "{name}" ] ' for n, name in enumerate([2, 0, 1]))
    + "edge [ source 0 target 1 ] ]",
}


@pytest.mark.parametrize(("name", "numbered"), [("g.graphml", ("n0", "n1")), ("g.gml", (0, 1))])
def test_igraphs_names_are_the_ids(name, numbered, tmp_path):
    path = write(tmp_path, name, IGRAPH[name])
    data = load(path, labels=write(tmp_path, "l.csv", "id,label\n2,x\n0,y\n"))
    assert (edges(data), labels_by_id(data)) == ([(2, 0)], {0: "y", 1: None, 2: "x"})
    assert noted(data, "--no-names-as-ids") and edges(load(path, names_as_ids=False)) == [numbered]

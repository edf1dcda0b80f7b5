"""Built-in stop word lists. Negations are informative about the class, so they are excluded."""

_ENGLISH = """
    a an the this that these those some any each both all such other own same
    i me my mine myself we us our ours ourselves you your yours yourself yourselves
    he him his himself she her hers herself it its itself they them their theirs themselves
    i'm i've i'd i'll we're we've we'd we'll you're you've you'd you'll he's he'd he'll she's she'd she'll
    it's it'll they're they've they'd they'll that's there's here's what's who's let's s d ll m re ve
    am is are was were be been being have has had having do does did doing will would shall should can could
    what which who whom whose when where why how here there then now once again
    and or but if because as so than while until also just very too more most
    about above after at before below between by down during for from in into of off on onto out over
    through to under up with
"""

_GERMAN = """
    der die das den dem des ein eine einen einem einer eines dies diese diesen diesem dieser dieses
    jede jeden jedem jeder jedes alle allen aller alles welche welchen welchem welcher welches
    ich mich mir du dich dir er ihn ihm sie ihr ihnen es wir uns euch sich man
    mein meine meinen meinem meiner meines dein deine deinen deinem deiner deines
    sein seine seinen seinem seiner seines ihre ihren ihrem ihrer ihres
    unser unsere unseren unserem unserer unseres euer eure euren eurem eurer eures
    bin bist ist sind seid war warst waren wäre gewesen habe hab hast hat haben habt hatte hatten hätte
    werde wirst wird werden werdet wurde wurden würde würden worden kann kannst können könnte soll sollen
    wer wen wem was wann wo warum wie hier da dort dann jetzt nun noch schon wieder auch so sehr
    und oder aber denn dass daß weil wenn ob als also damit dazu
    ab am an ans auf aus bei beim bis durch für hinter im in ins mit nach neben seit über um unter
    vom von vor während zu zum zur zwischen
"""

STOP_WORDS = {"english": _ENGLISH.split(), "german": _GERMAN.split()}
